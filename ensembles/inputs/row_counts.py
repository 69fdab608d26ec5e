"""Accounting for every row of a table: read = used + dropped."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class DropReason(StrEnum):
    """Why a row of a table was not used. The values are keys of `report.json`."""

    MISSING_TARGET = "missing_target"
    BLANK = "blank"
    REPEATED_HEADER = "repeated_header"
    SECOND_HEADER = "second_header"
    COMMENT = "comment"
    TOTALS = "totals"


@dataclass(frozen=True)
class RowCounts:
    """The number of rows below a table's header that were used, and dropped for each reason.

    >>> RowCounts(60, {DropReason.REPEATED_HEADER: 1}).describe()
    '61 rows read: 60 used, 1 dropped (repeated header: 1)'
    """

    used: int
    dropped: Mapping[DropReason, int] = field(default_factory=dict)

    @property
    def read(self) -> int:
        return self.used + sum(self.dropped.values())

    def drop(self, reason: DropReason, row_count: int) -> RowCounts:
        """Return the counts with `row_count` of the used rows dropped for `reason`."""
        dropped = Counter(self.dropped) + Counter({reason: row_count})
        return RowCounts(self.used - row_count, dict(dropped))

    def describe(self) -> str:
        """Return the counts as one line of text."""
        reasons = ", ".join(
            f"{reason.replace('_', ' ')}: {count:,}" for reason, count in self.dropped.items()
        )
        counts = f"{self.read:,} rows read: {self.used:,} used, {self.read - self.used:,} dropped"
        return f"{counts} ({reasons})" if reasons else counts

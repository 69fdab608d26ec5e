"""Format 2 stores the parsing conventions that format 1 fixed in code."""

from manyfit.serialization.registry import Record


def _migrate_column(record: Record) -> None:
    record.fields.update(
        is_key=False,
        offset=0.0,
        unit="",
        has_magnitudes=False,  # the M of 5M was a unit
        is_case_sensitive=False,
        century_start=1970,
        has_dotted_times=False,
        time_zone="UTC",
        requires_utc_offset=False,
        masks_distant_years=True,
    )


def _migrate_schema(record: Record) -> None:
    record.fields.update(has_string_names=True, na_values=())


MIGRATIONS = {"inputs.Column": _migrate_column, "inputs.Columns": _migrate_schema}

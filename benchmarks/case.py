"""The definition of a speed benchmark. The runner collects the list `CASES` of every module."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DATA = Path(os.environ.get("MANYFIT_DATA", Path(__file__).parents[2] / "shared" / "data"))

# The timed function. It returns its test error (lower is better), or None.
type Workload = Callable[[], float | None]
# Builds the input for a size, untimed. It runs in a new process, with an empty working directory
# and an empty MANYFIT_HOME. A peer that raises ModuleNotFoundError is skipped.
type Setup = Callable[[int], Workload]
type Interface = Literal["estimator", "command", "cluster", "start-up"]


@dataclass(frozen=True)
class Case:
    """One computation, done by manyfit and by its peers on the same input and cores."""

    name: str
    interface: Interface
    size: int  # rows, images or regions
    setup: Setup  # manyfit's
    peers: Mapping[str, Setup]
    goal: float = 2.0  # for the speedup: the fastest peer's time divided by manyfit's
    growth: float | None = None  # the factor in operations at 10x the size; enables `--growth`
    needs_data: bool = False  # skipped without DATA
    smoke_size: int | None = None  # replaces `size` under `--smoke`

    @property
    def is_repeatable(self) -> bool:
        """False for a training command, whose second run would read the result cache."""
        return self.interface in ("estimator", "start-up")

"""Time manyfit and its peers, and print one Markdown row for each case."""

import pkgutil
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from importlib import import_module
from typing import Annotated

import cyclopts

import benchmarks
from benchmarks.case import DATA, Case
from benchmarks.markdown import format_row, format_table
from benchmarks.measure import (
    MAX_REPEATS,
    Measurement,
    MeasurementRequest,
    MissingLibrary,
    measure_in_subprocess,
)

HEADER = ["case", "size", "manyfit", "fastest peer", "speedup"]
HEADER += ["MiB, manyfit / peer", "error, manyfit / peer", "goal", "at 10x the size"]


@dataclass(frozen=True)
class CollectedCase:
    """A case, and where it is defined."""

    case: Case
    module_name: str
    index: int

    @property
    def id(self) -> str:
        """MODULE/NAME/INTERFACE/SIZE, which the command line selects by."""
        name = "-".join(re.findall(r"\w+", re.sub(r"'s|(?<=\d),", "", self.case.name.lower())))
        module = self.module_name.rpartition(".")[2]
        return f"{module}/{name}/{self.case.interface}/{self.case.size}"


def main(
    *patterns: str,
    list_only: Annotated[bool, cyclopts.Parameter(name="--list", negative=())] = False,
    growth: bool = False,
    smoke: bool = False,
) -> None:
    """Time manyfit and its peers. The exit status is 1 if any of them failed.

    Args:
        patterns: Case ids, their leading components, or wildcard patterns. Default: all cases.
        list_only: Print the ids, which are MODULE/NAME/INTERFACE/SIZE, and run nothing.
        growth: Also run manyfit at ten times the size.
        smoke: Run once, at a small size where the case has one, to check that it works.
    """
    selected = select_cases(collect_cases(), patterns or ["*"])
    if list_only:
        print(*(item.id for item in selected), sep="\n")
        return
    print(format_table(HEADER), flush=True)
    successes = [run_case(item, growth=growth, smoke=smoke) for item in selected]
    if not all(successes):
        sys.exit(1)


def collect_cases() -> list[CollectedCase]:
    """Return the `CASES` of every module of this package."""
    modules = pkgutil.iter_modules(benchmarks.__path__, "benchmarks.")
    return [
        CollectedCase(case, module.name, index)
        for module in modules
        if not module.name.endswith("__main__")
        for index, case in enumerate(getattr(import_module(module.name), "CASES", []))
    ]


def select_cases(cases: Sequence[CollectedCase], patterns: Sequence[str]) -> list[CollectedCase]:
    """Return the cases that match, in the order of `patterns`."""
    selected: dict[tuple[str, int], CollectedCase] = {}
    for pattern in patterns:
        prefix = f"{pattern.rstrip('/')}/*"
        if not (matches := [item for item in cases if fnmatch(f"{item.id}/", prefix)]):
            sys.exit(f'no case matches "{pattern}"; --list prints the ids')
        selected |= {(item.module_name, item.index): item for item in matches}
    return list(selected.values())


def run_case(item: CollectedCase, *, growth: bool, smoke: bool) -> bool:
    """Print the row of `item`, and each measurement on stderr. Return False if any failed."""
    case = item.case
    if case.needs_data and not DATA.is_dir():
        print(f"{item.id}: skipped, as {DATA} is missing; set MANYFIT_DATA", file=sys.stderr)
        return True
    size = (case.smoke_size or case.size) if smoke else case.size
    request = MeasurementRequest(item.module_name, item.index, size, 1 if smoke else MAX_REPEATS)
    failed_labels = []

    def measure_and_log(label: str, request: MeasurementRequest) -> Measurement | None:
        result = measure_in_subprocess(request)
        if isinstance(result, MissingLibrary):
            print(f"{item.id}, {label}: skipped, {result.name} is not installed", file=sys.stderr)
            return None
        print(f"{item.id}, {label}: {result or 'FAILED'}", file=sys.stderr)
        if result is None:
            failed_labels.append(label)
        return result

    if not (result := measure_and_log("manyfit", request)):
        return False
    peers = {
        peer: measurement
        for peer in case.peers
        if (measurement := measure_and_log(peer, replace(request, peer=peer)))
    }
    scaled = None
    if growth and case.growth:
        scaled = measure_and_log("manyfit at 10x the size", replace(request, size=10 * size))
    print(format_result(replace(case, size=size), result, peers, scaled), flush=True)
    return not failed_labels


def format_result(
    case: Case, result: Measurement, peers: Mapping[str, Measurement], scaled: Measurement | None
) -> str:
    """Return the Markdown row that compares manyfit's `result` with the fastest of `peers`."""
    compared = [result]
    peer_cell = speedup_cell = goal_cell = growth_cell = ""
    if peers:
        name, peer = min(peers.items(), key=lambda item: item[1].seconds)
        compared.append(peer)
        speedup = peer.seconds / result.seconds
        peer_cell, speedup_cell = f"{peer.seconds:.3g} s, {name}", f"{speedup:.3g}x"
        goal_cell = f"{case.goal:.3g}x{' (missed)' * (speedup < case.goal)}"
    if scaled:
        growth_cell = (
            f"{scaled.seconds / result.seconds:.3g}x the time for {case.growth:g}x the operations, "
            f"{scaled.peak_bytes / 2**20:,.0f} MiB"
        )
    return format_row(
        [
            case.name + f", {case.interface}" * (case.interface in ("command", "cluster")),
            f"{case.size:,}",
            f"{result.seconds:.3g} s",
            peer_cell,
            speedup_cell,
            " / ".join(f"{item.peak_bytes / 2**20:,.0f}" for item in compared),
            " / ".join(f"{item.error:.3g}" for item in compared if item.error is not None),
            goal_cell,
            growth_cell,
        ]
    )


if __name__ == "__main__":
    cyclopts.run(main)

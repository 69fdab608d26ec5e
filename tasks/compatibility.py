"""Checking that a Dask scheduler and its workers can run this client's tasks.

A function that is pickled by value crashes the interpreter of another Python minor version. So
versions are compared first, through Dask's own messages, and only then is any code sent.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from platform import python_version
from typing import Any

lazy from distributed import Client, Worker

from manyfit.tasks.errors import ServiceError
from manyfit.tasks.revision import get_revision


def get_resource_name() -> str:
    """Return the name of the Dask resource that marks a worker as compatible.

    Every task requires it, so a worker that joins later receives none until it has been checked.
    """
    return f"manyfit-{get_revision()}-python-{python_version()}-dask-{version('distributed')}"


def check_scheduler(client: Client) -> None:
    """Raise `ServiceError` unless the scheduler has this client's Python, Dask and manyfit."""
    node = "the Dask scheduler"
    versions: Any = client.get_versions()
    _check_packages(node, versions["scheduler"]["packages"], versions["client"]["packages"])
    _check_revision(node, client.run_on_scheduler(_make_revision_probe()))


def admit_workers(client: Client, addresses: Collection[str]) -> None:
    """Give the workers at `addresses` the resource, or raise `ServiceError` on a mismatch.

    A worker that exits during the check is skipped.
    """
    versions: Any = client.get_versions()
    addresses = [address for address in addresses if address in versions["workers"]]
    for address in addresses:
        actual, expected = versions["workers"][address], versions["client"]
        _check_packages(f"the Dask worker at {address}", actual["packages"], expected["packages"])
    revisions = client.run(_make_revision_probe(), workers=addresses, on_error="ignore")
    for address, revision in revisions.items():
        _check_revision(f"the Dask worker at {address}", revision)
    client.run(_add_resource, get_resource_name(), workers=list(revisions), on_error="ignore")


def _make_revision_probe() -> Callable[[], str | None]:
    """Return a nested function, which is pickled by value and so runs on a node without manyfit."""

    def find_revision() -> str | None:
        revision = None
        with suppress(Exception):
            revision = import_module("manyfit").__version__
            revision = import_module("manyfit.tasks.revision").get_revision()
        return revision

    return find_revision


async def _add_resource(name: str, dask_worker: Worker) -> None:
    await dask_worker.set_resources(**{name: dask_worker.state.nthreads})


def _check_packages(node: str, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    # Patch releases of Python share their bytecode.
    for package, label, length in (("python", "Python", 2), ("distributed", "Dask", 3)):
        actual_version, expected_version = (
            ".".join(str(packages.get(package)).split(".")[:length])
            for packages in (actual, expected)
        )
        if actual_version != expected_version:
            raise _make_mismatch_error(
                node, f"has {label} {actual_version}", f"{label} {expected_version}"
            )


def _check_revision(node: str, revision: str | None) -> None:
    if revision != get_revision():
        problem = f"has manyfit {revision}" if revision else "does not have manyfit"
        raise _make_mismatch_error(node, problem, f"manyfit {get_revision()}")


def _make_mismatch_error(node: str, problem: str, expected: str) -> ServiceError:
    return ServiceError(
        f"{node} {problem}, but this client has {expected}; install the same version on both."
    )

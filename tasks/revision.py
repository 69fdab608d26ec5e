"""The revision of manyfit, which must be the same on the client and on every Dask node."""

from manyfit.source_hash import hash_module_source
from manyfit.version import __version__


def get_revision() -> str:
    """Return the version and a hash of the source, which distinguishes edited installations."""
    return f"{__version__}+{hash_module_source('manyfit.flows').digest[:10]}"

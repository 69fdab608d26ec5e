"""Result cache keys: the hash of a value and of the code that the value refers to."""

import os
import pickle
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from types import FunctionType
from typing import Any

lazy import joblib

from manyfit.source_hash import hash_module_source

# These select threads and directories, and never change a result.
_INFRASTRUCTURE_LIBRARIES = {"joblib", "platformdirs", "threadpoolctl"}
# Libraries that compute on behalf of another one, which manyfit need not import.
_BACKEND_LIBRARIES = {"numba": ("llvmlite", "numpy", "scipy"), "sklearn": ("numpy", "scipy")}
# Avoids `metadata.packages_distributions`, which reads the file list of every distribution.
_DISTRIBUTION_NAMES = {"PIL": "pillow", "sklearn": "scikit-learn"}


def compute_cache_key(value: object) -> str:
    """Hash the content of `value`, and the code of every function and class inside it.

    The code of a manyfit function or class is the source of its module and of that module's
    transitive imports, with the versions of the libraries that they import. For a third-party one
    it is the source of its module and the version of its library.
    """
    versions = [_describe_code(name) for name in sorted(_find_modules(value))]
    return str(joblib.hash((value, versions, sys.version_info[:2]), "sha1"))


@cache
def get_library_version(package: str) -> str | None:
    """Return the version of the distribution that provides the top-level `package`, if any."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(_DISTRIBUTION_NAMES.get(package, package))
    if package in sys.modules or find_spec(package):
        return ",".join(map(metadata.version, _map_distributions().get(package, ()))) or None
    return None


_map_distributions = cache(metadata.packages_distributions)


class _ModuleCollector(pickle.Pickler):
    """Records the module of each function and class that pickling a value refers to."""

    modules: set[str]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self.modules.add(value.__module__)
        return NotImplemented


def _find_modules(value: object) -> set[str]:
    with open(os.devnull, "wb") as sink:  # noqa: PTH123
        # The callback takes array buffers out of band, so they are not copied.
        collector = _ModuleCollector(sink, protocol=5, buffer_callback=lambda buffer: None)
        collector.modules = set()
        collector.dump(value)
    return {
        name for name in collector.modules if name.partition(".")[0] not in sys.stdlib_module_names
    }


@cache
def _describe_code(module_name: str) -> str:
    if module_name == "__main__":
        # A script or notebook has no importable source, so its results last for this process.
        return os.urandom(16).hex()
    source, package = hash_module_source(module_name), module_name.partition(".")[0]
    is_library = package != "manyfit" and get_library_version(package)
    libraries = {package} if is_library else set(source.libraries - _INFRASTRUCTURE_LIBRARIES)
    libraries.update(*(_BACKEND_LIBRARIES.get(name, ()) for name in tuple(libraries)))
    versions = (f"{name}=={get_library_version(name)}" for name in sorted(libraries))
    return " ".join([source.digest, *versions])

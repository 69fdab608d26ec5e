"""Hashing a module's source together with the source of everything that it imports."""

import re
import sys
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

_IMPORT = re.compile(rb"^ *(?:lazy )?(?:from ([\w.]+) import ([\w, ]*)|import ([\w.]+))", re.M)


@dataclass(frozen=True)
class SourceHash:
    """The code that a module can run."""

    digest: str  # of the module and of the manyfit modules that it imports, transitively
    libraries: frozenset[str]  # the third-party top-level packages that those modules import


@cache
def hash_module_source(module_name: str) -> SourceHash:
    """Hash `module_name` and its transitive imports, lazy ones included, without running them."""
    digests: dict[str, bytes] = {}
    libraries, pending = set(), [module_name]
    while pending:
        if (name := pending.pop()) not in digests:
            digests[name], imports = _scan_module(name)
            for imported in imports:
                package = imported.partition(".")[0]
                if package == "manyfit":
                    pending.append(imported)
                elif package not in sys.stdlib_module_names:
                    libraries.add(package)
    digest = sha256(b"".join(digests[name] for name in sorted(digests)))
    return SourceHash(digest.hexdigest(), frozenset(libraries))


@cache
def _scan_module(name: str) -> tuple[bytes, list[str]]:
    """Return the digest of a module's source, and the names of the modules that it imports."""
    spec = find_spec(name)
    path = Path(spec.origin if spec and spec.origin else "")
    source = path.read_bytes() if path.is_file() else b""
    imports = []
    for parent, children, module in _IMPORT.findall(source):
        imports.append(imported := (parent or module).decode())
        if imported.startswith("manyfit") and _is_package(imported):
            submodules = (f"{imported}.{child}" for child in re.findall(r"\w+", children.decode()))
            imports += filter(find_spec, submodules)
    return sha256(name.encode() + source).digest(), imports


def _is_package(name: str) -> bool:
    spec = find_spec(name)
    return bool(spec and spec.submodule_search_locations)

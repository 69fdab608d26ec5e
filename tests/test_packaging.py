"""pyproject.toml and constraints.txt match the source."""

import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.source_files import MODULE_PATHS, ROOT, list_imports

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def parse_requirements(lines):
    return {canonicalize_name(item.name): item for item in map(Requirement, lines)}


def test_every_imported_library_is_a_declared_dependency():
    declared = parse_requirements(PROJECT["dependencies"] + EXTRAS["pretrained"]).keys()
    distributions = packages_distributions()
    undeclared = {
        (module_name, package)
        for module_name, path in MODULE_PATHS.items()
        for package in {name.partition(".")[0] for name in list_imports(path)}
        if package not in {"manyfit", *sys.stdlib_module_names}
        and declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    }
    assert undeclared == set()


def test_every_dependency_is_pinned_to_a_version_that_satisfies_it():
    pins = parse_requirements((ROOT / "constraints.txt").read_text().splitlines())
    for name, requirement in parse_requirements(PROJECT["dependencies"] + EXTRAS["dev"]).items():
        assert name in pins, f"{name} is not pinned; run `make constraints`"
        (pin,) = pins[name].specifier
        assert requirement.specifier.contains(pin.version, prereleases=True), name

"""Storing estimators of other libraries as skops archives."""

import warnings
from collections.abc import Collection
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from inspect import Parameter, signature
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

lazy import sklearn
lazy import skops.io as skops_io
lazy from sklearn.base import BaseEstimator
lazy from skops.io.exceptions import UnsupportedTypeException

from manyfit.errors import InputError
from manyfit.serialization.migrations.scikit_learn import upgrade_estimator
from manyfit.serialization.object_graph import iterate_objects, replace_objects
from manyfit.serialization.probe import Probe
from manyfit.serialization.registry import find_stored_type
from manyfit.serialization.trust import is_trusted_type, validate_indices

# In an archive, {REFERENCE_KEY: index} replaces each manyfit object, which the registry stores.
REFERENCE_KEY = "manyfit_object"


def dump_estimator(estimator: Any) -> tuple[bytes, list[Any]]:
    """Return the skops archive of `estimator`, and the manyfit objects that it refers to."""
    nested_objects: list[Any] = []

    def create_reference(value: Any) -> dict[str, int]:
        nested_objects.append(value)
        return {REFERENCE_KEY: len(nested_objects) - 1}

    skeleton = replace_objects(estimator, _is_registered, create_reference)
    try:
        return skops_io.dumps(skeleton), nested_objects
    except UnsupportedTypeException as error:
        raise InputError(f"cannot save {type(estimator).__name__}: {error}") from None


def get_library_versions(estimator: Any) -> dict[str, str]:
    """Return the versions of scikit-learn and of the libraries of the estimators in `estimator`."""
    classes = {type(value) for value in iterate_objects(estimator)}
    packages = {cls.__module__.partition(".")[0] for cls in classes if hasattr(cls, "get_params")}
    libraries = ["scikit-learn", *sorted(packages - {"sklearn", "manyfit"})]
    return {name: installed for name in libraries if (installed := _get_installed_version(name))}


def load_estimator(archive: bytes, libraries: dict[str, str], trusted: Collection[str]) -> Any:
    """Return the estimator in a skops `archive`, with its references unresolved.

    `libraries` holds the versions that wrote it, and `trusted` additional qualified type names.
    """
    type_names = skops_io.get_untrusted_types(data=archive)
    if untrusted := [name for name in type_names if not (name in trusted or is_trusted_type(name))]:
        if removed := next(filter(_is_removed_from_scikit_learn, untrusted), None):
            raise _create_version_error(f"cannot be loaded ({removed} does not exist)", libraries)
        raise InputError(
            "the model contains types that are not trusted by default; if you trust them, open it "
            f"with manyfit.load(path, trusted={untrusted}), or give each to --trusted"
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # the probe decides, not the version number
            estimator = skops_io.loads(archive, trusted=type_names)
    except Exception as error:
        raise _create_version_error(f"cannot be loaded ({error!r})", libraries) from None
    validate_indices(estimator)
    for value in iterate_objects(estimator):
        if isinstance(value, BaseEstimator):
            upgrade_estimator(value)
            _set_missing_parameters(value)
    return estimator


def resolve_references(estimator: Any, nested_objects: list[Any]) -> Any:
    """Return `estimator` with each reference replaced by its item of `nested_objects`."""
    return replace_objects(
        estimator,
        lambda value: type(value) is dict and value.keys() == {REFERENCE_KEY},
        lambda reference: nested_objects[reference[REFERENCE_KEY]],
    )


def verify_probe(estimator: Any, probe: Probe, libraries: dict[str, str]) -> None:
    """Raise `InputError` unless `estimator` reproduces the outputs of `probe`."""
    try:
        is_reproduced = probe.is_reproduced_by(estimator)
    except Exception as error:
        raise _create_version_error(f"fails to predict ({error!r})", libraries) from None
    if not is_reproduced:
        raise _create_version_error("predicts differently than when it was saved", libraries)


def _is_registered(value: object) -> bool:
    cls: type = type(value)
    return find_stored_type(cls) is not None


def _is_removed_from_scikit_learn(type_name: str) -> bool:
    """Look for the module's file, since an untrusted module must not be imported."""
    module_path = type_name.split(".")[1:-1]
    if not type_name.startswith("sklearn.") or not module_path:
        return False
    directory = Path(sklearn.__file__).parent.joinpath(*module_path[:-1])
    return module_path[-1] not in {module.name for module in iter_modules([str(directory)])}


def _set_missing_parameters(estimator: Any) -> None:
    """Set the parameters added since `estimator` was saved to their defaults, as `clone` needs."""
    for name, parameter in signature(type(estimator).__init__).parameters.items():
        if parameter.default is not Parameter.empty and not hasattr(estimator, name):
            vars(estimator)[name] = parameter.default


def _create_version_error(problem: str, libraries: dict[str, str]) -> InputError:
    versions = ", ".join(
        f"{name} {saved} (installed: {_get_installed_version(name) or 'none'})"
        for name, saved in libraries.items()
    )
    requirements = " ".join(f"{name}=={saved}" for name, saved in libraries.items())
    return InputError(
        f"a third-party estimator in the model {problem}. It was saved with {versions}; "
        f"install {requirements}, or train the model again"
    )


@cache
def _get_installed_version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None

"""Importing a flow's libraries quickly, in the command's own process."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

# Importing package -> the packages that it imports lazily (PEP 810). Their imports have no side
# effect that the importer needs, and most jobs call little of them: not scipy.stats, for example.
_LAZY_IMPORTS = {
    "sklearn.": {"sklearn", "scipy", "narwhals"},
    "scipy.optimize.": {"scipy"},
    "prefect.": {"graphviz", "humanize", "jsonschema", "pathspec", "rich"},
}
# Whatever is not listed here is imported on first use, as usual.
_PRELOADED_NAMES = (
    "sklearn.compose:make_column_transformer",
    "sklearn.dummy:DummyRegressor",
    "sklearn.impute:SimpleImputer",
    "sklearn.linear_model:LogisticRegression",
    "sklearn.linear_model:Ridge",
    "sklearn.metrics:r2_score",
    "sklearn.pipeline:make_pipeline",
    "sklearn.preprocessing:OneHotEncoder",
    "sklearn.preprocessing:StandardScaler",
    "sklearn.utils.validation:check_array",
    "scipy.optimize:minimize",
    "prefect.flow_engine",
    "prefect.utilities.visualization",
)
# Allocations between collections. With Python's default, they would take 0.1 s of a tiny job.
_COLLECTION_THRESHOLD = 50_000


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Imports create no garbage, and collections would take a fifth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_COLLECTION_THRESHOLD)
        gc.enable()


def preload_libraries() -> None:
    """Import `_PRELOADED_NAMES`, and defer their own `_LAZY_IMPORTS` until first use."""
    mode, import_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(_is_lazy_import)
    sys.set_lazy_imports("all")
    try:
        for name in _PRELOADED_NAMES:
            resolve_name(name)
    finally:  # the filter would also make manyfit's `lazy` statements eager
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(import_filter)


def _is_lazy_import(importer: str | None, imported: str, names: object) -> bool:
    package = imported.partition(".")[0]
    return any(
        f"{importer}.".startswith(prefix) and package in packages
        for prefix, packages in _LAZY_IMPORTS.items()
    )

"""Which changes to code and libraries invalidate a cached result."""

from pathlib import Path

import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge

from manyfit import BaggedRegressor, MLPRegressor, source_hash
from manyfit.splits import split_by_hash
from manyfit.tasks import cache_keys
from manyfit.tasks.cache_keys import compute_cache_key


def clear_memoized_hashes():
    source_hash._scan_module.cache_clear()
    source_hash.hash_module_source.cache_clear()
    cache_keys._describe_code.cache_clear()


@pytest.fixture(autouse=True)
def restore_hashes():
    yield
    clear_memoized_hashes()


@pytest.mark.parametrize(
    ("value", "edited_path", "is_invalidated"),
    [
        (BaggedRegressor(), "/reports/", False),
        (BaggedRegressor(), "/flows/", False),
        (BaggedRegressor(), "/vision/", False),
        (BaggedRegressor(), "/simd/", True),
        (split_by_hash, "/neural_network/", False),
        ((split_by_hash, {"member": [MLPRegressor()]}), "/neural_network/", True),
    ],
)
def test_only_reachable_source_changes_the_key(monkeypatch, value, edited_path, is_invalidated):
    def read_edited_bytes(path):
        return read_bytes(path) + b"# edited" * (edited_path in str(path))

    original_key, read_bytes = compute_cache_key(value), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", read_edited_bytes)
    clear_memoized_hashes()
    assert (compute_cache_key(value) != original_key) == is_invalidated


@pytest.mark.parametrize(
    ("value", "library", "is_invalidated"),
    [
        (MLPRegressor(), "llvmlite", True),
        (MLPRegressor(), "scipy", True),
        (MLPRegressor(), "matplotlib", False),
        (MLPRegressor(), "platformdirs", False),
        (Ridge(), "scipy", True),
        (Ridge(), "lightgbm", False),
        ((split_by_hash, [LGBMRegressor()]), "lightgbm", True),
    ],
)
def test_only_used_libraries_change_the_key(monkeypatch, value, library, is_invalidated):
    def get_upgraded_version(package):
        return "999" if package == library else get_version(package)

    original_key, get_version = compute_cache_key(value), cache_keys.get_library_version
    monkeypatch.setattr(cache_keys, "get_library_version", get_upgraded_version)
    clear_memoized_hashes()
    assert (compute_cache_key(value) != original_key) == is_invalidated

import os

import numpy as np
import pytest

from manyfit.flows.cli import execute
from manyfit.tasks.result_cache import DiskResultCache


def test_a_result_is_found_by_the_content_of_its_key():
    DiskResultCache().put((np.arange(5), "a"), [1, 2])
    assert DiskResultCache().get((np.arange(5), "a")) == [1, 2]
    assert DiskResultCache().get((np.arange(5) + 1, "a")) is None
    assert DiskResultCache(fresh=True).get((np.arange(5), "a")) is None


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"!" + data[100:]],
)
def test_a_corrupt_entry_is_a_miss(corrupt):
    cache = DiskResultCache()
    cache.put("key", np.zeros(100))
    (path,) = cache.directory.iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert cache.get("key") is None


def test_a_full_cache_evicts_the_least_recently_used_entries():
    cache = DiskResultCache(capacity=4000)
    for key in "abc":
        cache.put(key, bytes(1000))
    for path in cache.directory.iterdir():
        os.utime(path, (0, 0))
    cache.get("a")
    cache.put("d", bytes(2000))
    assert [key for key in "abcd" if cache.get(key)] == ["a", "d"]


def test_the_cache_command_shows_and_clears_the_cache(capsys):
    DiskResultCache().put("key", bytes(2_000_000))
    assert execute(["cache"]) == 0
    assert "1 entries, 2.0 MB" in capsys.readouterr().out
    assert execute(["cache", "clear"]) == 0
    assert DiskResultCache().get("key") is None

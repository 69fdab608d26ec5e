from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from operator import add, mul

import pytest
from threadpoolctl import threadpool_info

from manyfit.parallel import (
    JobCancelled,
    JoblibExecutor,
    LocalHandle,
    MapSpec,
    is_cancelled,
    limit_blas_threads,
)


def pair_arguments(shared, item):
    return shared, item


def get_blas_thread_counts(*_):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_results_are_in_item_order(n_jobs, batch_size):
    spec = MapSpec("product", mul, 2, range(10), batch_size=batch_size)
    assert list(JoblibExecutor(n_jobs).map(spec)) == list(range(0, 20, 2))


def test_no_items_give_no_results():
    assert list(JoblibExecutor().map(MapSpec("product", mul, 2, []))) == []


def test_items_are_loaded_before_the_call():
    spec = MapSpec("product", mul, 2, ["3", "4"], load_item=int)
    assert list(JoblibExecutor().map(spec)) == [6, 8]


def test_handles_are_resolved_in_nested_tuples_and_lists():
    shared = (LocalHandle(1), [2, (LocalHandle(3),)])
    spec = MapSpec("pair", pair_arguments, shared, [LocalHandle(4), [LocalHandle(5)]])
    assert list(JoblibExecutor(2).map(spec)) == [((1, [2, (3,)]), 4), ((1, [2, (3,)]), [5])]


def test_submitted_results_are_arguments_of_later_calls():
    executor = JoblibExecutor(2)
    handles = executor.submit(MapSpec("product", mul, 2, [3, 4]))
    assert executor.submit_call("sum", add, *handles).get() == 14


def test_cancellation_stops_before_the_next_item():
    results = []
    spec = MapSpec("item", lambda _, item: results.append(item), None, range(5), batch_size=5)
    context = copy_context()
    context.run(is_cancelled.set, lambda: len(results) == 2)
    with pytest.raises(JobCancelled):
        context.run(list, JoblibExecutor(1).map(spec))
    assert results == [0, 1]


def test_blas_has_one_thread_until_the_outermost_limit_ends():
    with limit_blas_threads():  # loads the BLAS libraries
        pass
    original_counts = get_blas_thread_counts()
    with limit_blas_threads():
        with limit_blas_threads():
            pass
        assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == original_counts


def test_the_blas_limit_applies_in_any_thread_and_is_then_restored():
    def get_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    def get_limited_thread_counts():
        with limit_blas_threads():
            return get_thread_counts()

    assert set(get_limited_thread_counts()) == {1}
    original = get_thread_counts()
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(get_limited_thread_counts).result()) == {1}
        assert set(get_limited_thread_counts()) == {1}
    assert get_thread_counts() == original


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_closing_the_results_skips_the_remaining_items(n_jobs):
    loaded = []
    spec = MapSpec("pair", pair_arguments, None, range(10**4), load_item=loaded.append)
    results = JoblibExecutor(n_jobs).map(spec)
    next(results)
    results.close()
    assert len(loaded) < len(spec.items)

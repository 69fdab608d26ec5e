"""Fit the cost model of docs/cluster.md on loopback: `python -m benchmarks.cost_model`."""

import heapq
import math
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

import manyfit
from benchmarks.networks import PAPER, create_manyfit_model, make_dataset
from manyfit.parallel import Executor, JoblibExecutor, MapSpec, run_batch
lazy from manyfit.bagging.fitting import fit_members
lazy from manyfit.bagging.members import fit_member
lazy from manyfit.bagging.plan import plan_members
lazy from manyfit.bagging.sources.base import TrainingRows
lazy from manyfit.bagging.sources.in_memory import InMemorySource
lazy from manyfit.tasks.cluster import Cluster
lazy from manyfit.tasks.executor import DaskExecutor
lazy from manyfit.tasks.result_cache import DiskResultCache
lazy from tests.cluster import LoopbackCluster

MB = 10**6
MEMBER_COUNT = 1000
RESULT_COUNT = 20
DEFAULT_RECIPE_ROW_COUNT = 10_000

type Clock = Callable[[], float]


@dataclass(frozen=True)
class Scenario:
    """A job."""

    member_seconds: Sequence[float]  # in the order of submission
    shared_megabytes: float
    result_megabytes: float  # of a member, on average


SCENARIOS = {
    "1,000 of the paper's networks": Scenario([0.01] * MEMBER_COUNT, 0.3, 0.02),
    "1,000 networks of a minute each, on 200 MB": Scenario([60] * MEMBER_COUNT, 200, 3),
}


@dataclass(frozen=True)
class CostModel:
    """Unit costs, in seconds."""

    task: float  # of the scheduler or the client, whichever is busier
    transfer: float  # per MB of shared data
    gather: float  # per MB of results, including the write to the result cache

    def format_prediction(self, scenario: Scenario, worker_count: int) -> str:
        """Return the predicted seconds, and their components."""
        # Workers forward the shared data, so its replicas double in each round.
        round_count = 1 + math.ceil(math.log2(worker_count))
        transfer = self.transfer * scenario.shared_megabytes * round_count
        training = simulate_schedule(scenario.member_seconds, worker_count)
        tasks = len(scenario.member_seconds) * self.task
        gather = len(scenario.member_seconds) * scenario.result_megabytes * self.gather
        total = transfer + max(training, tasks + gather)  # training overlaps the serial costs
        return f"{total:.3g} s ({transfer=:.2g}, {training=:.2g}, {tasks=:.2g}, {gather=:.2g})"


@dataclass(frozen=True)
class UnbatchedExecutor(Executor):
    """Runs each item as a task of its own."""

    executor: Executor

    def map[Result](self, spec: MapSpec[Result], /) -> Iterator[Result]:
        return self.executor.map(replace(spec, batch_size=1))


def simulate_schedule(durations: Sequence[float], worker_count: int) -> float:
    """Return the time at which the last task ends, if each goes to the first free worker."""
    end_times = [0.0] * worker_count
    for duration in durations:
        heapq.heapreplace(end_times, end_times[0] + duration)
    return max(end_times)


def measure_default_recipe() -> Scenario:
    """Fit the members of the default bag in this thread, and print their times by family."""
    X, y, _, _ = make_dataset(DEFAULT_RECIPE_ROW_COUNT, PAPER.feature_count)
    bag = manyfit.BaggedRegressor(random_state=0)
    plan = plan_members(bag, InMemorySource(TrainingRows(X, y)))
    shared_bytes, result_bytes = len(pickle.dumps(plan.context)), 0
    first_members = [member for member in plan.members if member.is_first_of_family]
    run_batch(fit_member, plan.context, first_members)  # loads the libraries and the kernels
    durations = []
    for member in plan.members:
        start = time.process_time()
        results = run_batch(fit_member, plan.context, [member])
        durations.append(time.process_time() - start)
        result_bytes += len(pickle.dumps(results))
        if member.is_first_of_family:
            print(f"A default member, {member.family.name}: {durations[-1]:.2g} s")
    return Scenario(durations, shared_bytes / MB, result_bytes / MB / len(durations))


def allocate_bytes(shared: Any, size: int) -> NDArray:
    return np.ones(size, np.uint8)


def time_call(function: Callable[[], Any], clock: Clock = time.perf_counter) -> float:
    start = clock()
    function()
    return clock() - start


def fit_slope(sizes: Sequence[int], measure_seconds: Callable[[int], float]) -> float:
    """Return the seconds per unit of size, from the better of two runs at each of `sizes`."""
    durations = [min(measure_seconds(size) for _ in range(2)) for size in sizes]
    return float(np.polyfit(sizes, durations, 1)[0])


def fit_cost_model(executor: Executor, scheduler: psutil.Process) -> CostModel:
    """Measure the unit costs, and print them."""

    def time_map(
        shared: Any, items: list[int], clock: Clock = time.perf_counter, cache_results: bool = True
    ) -> float:
        spec = MapSpec("array", allocate_bytes, shared, items, cache_results=cache_results)
        return time_call(lambda: list(executor.map(spec)), clock)

    def fit_task_cost(clock: Clock) -> float:
        return fit_slope([100, 400, 800], lambda count: time_map(0, [1] * count, clock))

    scheduler_cost = fit_task_cost(lambda: sum(scheduler.cpu_times()[:2]))
    client_cost = fit_task_cost(time.process_time)
    transfer = fit_slope(
        [10, 100, 200],
        lambda size: time_map(np.ones(size * MB, np.uint8), [1], cache_results=False),
    )
    gather = fit_slope([1, 4, 8], lambda size: time_map(0, [size * MB] * RESULT_COUNT))
    gather /= RESULT_COUNT
    print(f"Per task: scheduler {1e3 * scheduler_cost:.2g} ms, client {1e3 * client_cost:.2g} ms")
    print(f"Per MB: transfer {1e3 * transfer:.2g} ms, gather {1e3 * gather:.2g} ms")
    return CostModel(max(scheduler_cost, client_cost), transfer, gather)


def print_member_overhead(executor: Executor) -> None:
    """Print how much longer a small member takes on `executor` than in this thread."""
    X, y, _, _ = make_dataset(200, PAPER.feature_count)
    bag = create_manyfit_model(replace(PAPER, member_count=MEMBER_COUNT, epoch_count=10))
    plan = plan_members(bag, InMemorySource(TrainingRows(X, y)))
    fit_members(replace(plan, members=plan.members[:2]), executor)  # loads the worker's kernels

    def time_member(executor: Executor) -> float:
        return 1e3 * time_call(lambda: fit_members(plan, executor)) / MEMBER_COUNT

    baseline = time_member(JoblibExecutor(1))
    batched = time_member(executor) - baseline
    unbatched = time_member(UnbatchedExecutor(executor)) - baseline
    print(f"Overhead per small member: {batched:.2g} ms, or {unbatched:.2g} ms unbatched")


def main() -> None:
    with TemporaryDirectory() as directory, LoopbackCluster(Path(directory), workers=1) as loopback:
        os.environ["MANYFIT_HOME"] = directory
        with closing(Cluster(loopback.address)) as cluster:
            executor = DaskExecutor(cluster, DiskResultCache(fresh=True))
            model = fit_cost_model(executor, psutil.Process(loopback.scheduler.pid))
            print_member_overhead(executor)
    default_name = f"the default recipe on {DEFAULT_RECIPE_ROW_COUNT:,} rows"
    for name, scenario in (SCENARIOS | {default_name: measure_default_recipe()}).items():
        for worker_count in (2, 100, 1000):
            prediction = model.format_prediction(scenario, worker_count)
            print(f"Predicted, {name}, {worker_count:,} workers: {prediction}")


if __name__ == "__main__":
    # Under its importable name, so that the workers can unpickle `allocate_bytes`.
    import_module("benchmarks.cost_model").main()

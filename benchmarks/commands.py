"""The `bag` command, alone and on a cluster; its report; and start-up times."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

import numpy as np
lazy import pandas as pd
lazy from matplotlib import pyplot
lazy from sklearn.linear_model import Ridge

from benchmarks.case import Case, Interface, Setup, Workload
from benchmarks.networks import (
    MEDIUM,
    PAPER,
    PAPER_ROW_COUNT,
    TEST_ROW_COUNT,
    create_manyfit_model,
    create_scikit_learn_model,
    make_dataset,
    prepare_fit,
)
from benchmarks.processes import (
    MANYFIT,
    build_command,
    read_test_metrics,
    run_command,
    start_cluster,
)
lazy from manyfit.bagging.baselines import fit_baselines
lazy from manyfit.bagging.fitting import fit_bag, fit_members
lazy from manyfit.bagging.plan import plan_members
lazy from manyfit.bagging.sources.base import TrainingRows
lazy from manyfit.bagging.sources.in_memory import InMemorySource
lazy from manyfit.explanation.summary import explain_bag
lazy from manyfit.flows.bagging_setup import create_estimator, split_table
lazy from manyfit.flows.jobs.bag import BagJob
lazy from manyfit.inference.evaluation import EvaluatedTestSet, evaluate_test_set
lazy from manyfit.parallel import JoblibExecutor
lazy from manyfit.reports.bagging.summary import build_bagging_report
lazy from manyfit.reports.html import render_html
lazy from manyfit.tasks.cluster import Cluster
lazy from manyfit.tasks.executor import DaskExecutor
lazy from manyfit.tasks.result_cache import DiskResultCache

BAG_ARGUMENTS = ["bag", "train.csv", "--test", "test.csv", "--target", "y", "--recipe", "paper"]
DEFAULT_BAG_COMMAND = [MANYFIT, "bag", "train.csv", "--target", "y"]
SMOKE_ROW_COUNT, TINY_ROW_COUNT = 100, 400
FRAMEWORK_IMPORTS = "from prefect import flow, task; import dask.distributed, pandas, sklearn"


def write_tables(row_count: int) -> None:
    """Write train.csv, with `row_count` rows, and test.csv."""
    X, y, X_test, y_test = make_dataset(row_count, PAPER.feature_count)
    for name, features, target in (("train.csv", X, y), ("test.csv", X_test, y_test)):
        pd.DataFrame(features).add_prefix("x").assign(y=target).to_csv(name, index=False)


def prepare_bag_command(interface: Interface, row_count: int) -> Workload:
    """Run `manyfit bag` from a cold start, including its Prefect server and its report."""
    write_tables(row_count)
    command = build_command(BAG_ARGUMENTS, interface)

    def run_and_score() -> float:
        run_command(command)
        return read_test_metrics()["mse"]

    return run_and_score


def prepare_prefect_dask_flow(row_count: int) -> Workload:
    """Run the same job as a flow of prefect-dask and scikit-learn."""
    if not find_spec("prefect_dask"):  # only the subprocess imports it
        raise ModuleNotFoundError(name="prefect_dask")
    write_tables(row_count)

    def run_and_score() -> float:
        run_command([sys.executable, "-m", "benchmarks.peers.prefect_dask_flow"])
        return float(Path("mse").read_text())

    return run_and_score


def prepare_member_fits(worker_count: int, row_count: int) -> Workload:
    """Fit the members alone, on running workers that have loaded the kernels."""
    executor = DaskExecutor(Cluster(start_cluster(worker_count)), DiskResultCache(fresh=True))
    X, y, _, _ = make_dataset(row_count, MEDIUM.feature_count)
    bag = create_manyfit_model(MEDIUM).set_params(n_estimators=40)
    fit_members(plan_members(bag, InMemorySource(TrainingRows(X[:500], y[:500]))), executor)
    plan = plan_members(bag.set_params(max_iter=20), InMemorySource(TrainingRows(X, y)))

    def run_plan() -> None:
        fit_members(plan, executor)

    return run_plan


def prepare_predict_command(row_count: int) -> Workload:
    """Run `manyfit predict` on `row_count` rows."""
    write_tables(PAPER_ROW_COUNT)
    run_command([MANYFIT, *BAG_ARGUMENTS])
    lines = Path("test.csv").read_text().splitlines(keepends=True)
    Path("new.csv").write_text("".join(lines[: row_count + 1]))
    arguments = ["predict", "manyfit-out/model.manyfit", "new.csv", "--out", "predictions.csv"]
    return partial(run_command, [MANYFIT, *arguments])


def prepare_repeated_job(idle_seconds: int, row_count: int) -> Workload:
    """Run the default bag again. The Prefect server stays for `idle_seconds` after each run."""
    os.environ["MANYFIT_SERVER_IDLE"] = str(idle_seconds)
    write_tables(row_count)
    run_command(DEFAULT_BAG_COMMAND)
    return partial(run_command, DEFAULT_BAG_COMMAND)


def prepare_first_job(has_kernels: bool, row_count: int) -> Workload:
    """Run the default bag in a new MANYFIT_HOME, with a filled or an empty kernel cache."""
    os.environ["MANYFIT_SERVER_IDLE"] = "0"
    write_tables(row_count)
    run_command(DEFAULT_BAG_COMMAND)

    def run_job() -> None:
        os.environ["MANYFIT_HOME"] = mkdtemp(dir=Path.cwd())
        if not has_kernels:
            os.environ["NUMBA_CACHE_DIR"] = mkdtemp(dir=Path.cwd())
        run_command(DEFAULT_BAG_COMMAND)

    return run_job


def prepare_report(row_count: int) -> Workload:
    """Fit the baselines, evaluate `row_count` test rows, and render the page.

    The column importances, which the peer lacks, are computed beforehand; their charts are timed.
    """
    write_tables(5 * row_count)
    job = BagJob(data="train.csv", target="y", recipe="paper", epochs=1)
    executor = JoblibExecutor()
    split = split_table(job, job.read_input(), executor)
    fit = fit_bag(create_estimator(job, split), split.source, executor)

    def evaluate_bag() -> EvaluatedTestSet:
        with TemporaryFile() as spool:
            baselines = fit_baselines(fit.bag, split.train)
            return evaluate_test_set(fit, baselines, split, executor, spool)

    explanation = explain_bag(fit, evaluate_bag().evaluation.sample)

    def render_report() -> None:
        render_html(build_bagging_report(fit, evaluate_bag(), explanation, split, job.seed).page)

    return render_report


def prepare_pyplot_report(row_count: int) -> Workload:
    """Plot the bias and variance curves of scikit-learn's members, in one figure."""
    X, y, _, _ = make_dataset(5 * row_count, PAPER.feature_count)
    bag = create_scikit_learn_model(replace(PAPER, epoch_count=1))
    bag.fit(X[:PAPER_ROW_COUNT], y[:PAPER_ROW_COUNT])
    (X_test, X_train), (y_test, y_train) = np.split(X, [row_count]), np.split(y, [row_count])

    def render_report() -> None:
        Ridge().fit(X_train, y_train).predict(X_test)
        errors = np.array([member.predict(X_test) for member in bag.estimators_]) - y_test
        bag_sizes = np.arange(1, len(errors) + 1)
        bag_errors = errors.cumsum(axis=0) / bag_sizes[:, None]
        member_mse, squared_bias = (errors**2).mean(axis=1), (bag_errors**2).mean(axis=1)
        variance = member_mse.cumsum() / bag_sizes - squared_bias
        rng = np.random.default_rng(0)
        for _ in range(100):
            (errors[rng.choice(len(errors), 15, replace=False)].mean(axis=0) ** 2).mean()
        figure, grid = pyplot.subplots(3, 2, layout="tight")
        curves = [member_mse, variance, bag_errors.mean(axis=1), variance / bag_sizes, squared_bias]
        for axes, curve in zip(grid.flat, curves, strict=False):
            axes.plot(bag_sizes, curve)
        for row_index in np.argsort(-errors.var(axis=0))[:3]:
            grid.flat[-1].bar(bag_sizes[:20], errors[:20, row_index])
        figure.savefig("report.svg")
        pyplot.close(figure)

    return render_report


def create_command_setup(arguments: Sequence[str]) -> Setup:
    return lambda _: partial(run_command, arguments)


def create_import_peer(modules: str) -> dict[str, Setup]:
    return {f"import {modules}": create_command_setup([sys.executable, "-c", f"import {modules}"])}


def create_bag_case(
    name: str, interface: Interface, peers: dict[str, Setup], goal: float, growth: int | None = None
) -> Case:
    setup = partial(prepare_bag_command, interface)
    return Case(
        name, interface, PAPER_ROW_COUNT, setup, peers, goal, growth, smoke_size=SMOKE_ROW_COUNT
    )


FIT_PEER: dict[str, Setup] = {
    "scikit-learn's fit alone": partial(prepare_fit, create_scikit_learn_model, PAPER)
}
FLOW_PEER: dict[str, Setup] = {"prefect-dask and scikit-learn": prepare_prefect_dask_flow}
IMPORT_PEER: dict[str, Setup] = {
    "import Prefect, Dask, pandas and scikit-learn": create_command_setup(
        [sys.executable, "-c", FRAMEWORK_IMPORTS]
    )
}

CASES = [
    create_bag_case("paper recipe", "command", FIT_PEER, goal=3, growth=10),
    create_bag_case("paper recipe vs. a flow", "command", FLOW_PEER, goal=5),
    create_bag_case("paper recipe", "cluster", FIT_PEER, goal=2, growth=10),
    Case(
        "40 MLPs on two workers",
        "cluster",
        50_000,
        partial(prepare_member_fits, 2),
        {"one worker": partial(prepare_member_fits, 1)},
        goal=1.8,
        smoke_size=SMOKE_ROW_COUNT,
    ),
    *(
        Case(
            "bagging report",
            "estimator",
            row_count,
            prepare_report,
            {"NumPy and pyplot": prepare_pyplot_report},
            smoke_size=SMOKE_ROW_COUNT,
        )
        for row_count in (TEST_ROW_COUNT, 50_000)
    ),
    Case(
        "manyfit --help",
        "start-up",
        1,
        create_command_setup([MANYFIT, "--help"]),
        create_import_peer("pydantic, rich, cyclopts"),
        goal=1 / 2,
    ),
    *(
        Case(
            name,
            "start-up",
            TINY_ROW_COUNT,
            partial(prepare_repeated_job, idle_seconds),
            IMPORT_PEER,
            goal=1 / 1.2,
        )
        for name, idle_seconds in (("tiny job again", 60), ("tiny job again, server stopped", 0))
    ),
    Case(
        "first job on a machine",
        "start-up",
        TINY_ROW_COUNT,
        partial(prepare_first_job, False),
        {"with compiled kernels": partial(prepare_first_job, True)},
        goal=1 / 2,
    ),
    Case(
        "manyfit predict",
        "start-up",
        100,
        prepare_predict_command,
        create_import_peer("sklearn.ensemble, pandas"),
        goal=1 / 1.5,
    ),
]

"""The bagging flow."""

from functools import partial
from tempfile import TemporaryFile

from sklearn.base import clone

from manyfit.bagging.evaluation import compute_test_losses
from manyfit.bagging.fitting import fit_bag
from manyfit.flows import bagging_setup
from manyfit.flows.jobs.bag import BagJob
from manyfit.flows.outputs import JobOutputs, write_outputs
from manyfit.flows.running import job_flow
from manyfit.reports.bagging.summary import build_bagging_report
from manyfit.reports.history import CandidateRun, SplitRows
from manyfit.tasks.bagging import BAGGING_TASKS, evaluate_test_set, explain_bag, fit_baselines
from manyfit.tasks.job_result import JobResult
from manyfit.tasks.reading import read_input
from manyfit.tasks.run_context import open_run_context
from manyfit.tasks.stage_task import stage_task

split_table = stage_task(name="split")(bagging_setup.split_table)


@job_flow
def bag(job: BagJob) -> JobResult:
    """Bag models on a table, weight them, and report their bias and variance."""
    table = read_input(job)
    with open_run_context(job) as run, TemporaryFile() as spool:
        split = split_table(job, table, run.executor)
        model = bagging_setup.create_estimator(job, split)
        fit = fit_bag(model, split.source, run.executor, BAGGING_TASKS)  # plan, fit, weight
        baselines = fit_baselines(model, split.train)
        test_set = evaluate_test_set(fit, baselines, split, run.executor, spool)
        explanation = explain_bag(fit, test_set.evaluation.sample)

        report = build_bagging_report(fit, test_set, explanation, split, job.seed)
        train, test = (SplitRows(r.keys, r.y, r.X) for r in (split.train, split.test_sample))
        compute_losses = partial(compute_test_losses, test=split.test_sample)
        candidate = CandidateRun(model, train, test, compute_losses, bool(split.refit_source))
        if split.refit_source:
            model = fit_bag(clone(model), split.refit_source, run.executor, BAGGING_TASKS).bag
        outputs = JobOutputs(model, report, test_set.iter_predictions(), candidate)
        return write_outputs(run, job, outputs)

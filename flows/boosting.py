"""The boosting flow."""

from manyfit.boosting.fitting import fit_boosting
from manyfit.flows.collection_outputs import build_collection_outputs
from manyfit.flows.jobs.boost import BoostJob
from manyfit.flows.outputs import write_outputs
from manyfit.flows.running import job_flow
from manyfit.reports.boosting import build_boosting_report
from manyfit.tasks.boosting import BOOSTING_TASKS, evaluate_boosting, extract_descriptor
from manyfit.tasks.job_result import JobResult
from manyfit.tasks.reading import read_input
from manyfit.tasks.run_context import open_run_context


@job_flow
def boost(job: BoostJob) -> JobResult:
    """Fit SVMs on each descriptor, boost them, and report each descriptor's contribution."""
    train, test = read_input(job)
    with open_run_context(job) as run:
        descriptors = [
            extract_descriptor(name, train, test, job.seed, run.executor)
            for name in train.descriptor_names
        ]
        train_descriptors = [descriptor.train for descriptor in descriptors]
        test_features = {item.train.name: item.test_features for item in descriptors}

        # Runs the tasks: plan members, fit each descriptor, mean kernel, compute weights.
        model = job.create_estimator().set_input_layout(train_descriptors)
        fold_models = fit_boosting(
            model,
            train_descriptors,
            train.labels,
            train.item_hashes,
            run.executor,
            BOOSTING_TASKS,
            result_cache=run.executor.result_cache,
        )
        evaluation = evaluate_boosting(model, fold_models, test_features, test.labels, run.executor)

        report = build_boosting_report(model, evaluation, train, test)
        outputs = build_collection_outputs(
            model, descriptors, evaluation.probabilities, report, train, test, run.executor
        )
        return write_outputs(run, job, outputs)

"""The flow that compares methods."""

from dataclasses import replace

from manyfit.comparison.data import ComparisonData
from manyfit.comparison.evaluation import bind_descriptors
from manyfit.comparison.methods import filter_methods
from manyfit.comparison.summary import describe_memory_limit, summarize_comparison
from manyfit.flows.collection_outputs import build_collection_outputs
from manyfit.flows.jobs.compare import CompareJob
from manyfit.flows.outputs import write_outputs
from manyfit.flows.running import job_flow
from manyfit.reports.comparison import build_comparison_report
from manyfit.tasks.comparison import (
    decompose_method_error,
    evaluate_split,
    evaluate_splits,
    select_method,
    submit_descriptor_distances,
)
from manyfit.tasks.job_result import JobResult
from manyfit.tasks.reading import read_input
from manyfit.tasks.run_context import open_run_context


@job_flow
def compare(job: CompareJob) -> JobResult:
    """Evaluate each method on the same splits, and save the one that cross-validation selects."""
    first_split, *other_splits = read_input(job)
    train, test = first_split.take_collections()
    seed, stores_distances = first_split.seed, first_split.stores_distances
    methods = filter_methods(job.methods, stores_distances)
    with open_run_context(job) as run:
        extracted = [
            submit_descriptor_distances(name, train, test, seed, run.executor, stores_distances)
            for name in train.descriptor_names
        ]
        descriptors, distances = zip(*extracted, strict=True)
        data = ComparisonData.from_collections(train, test, distances, seed)

        selection = select_method(data, methods, run.executor)
        evaluation = evaluate_split(data, methods, selection.method, run.executor)
        decomposition = decompose_method_error(data, selection.method, run.executor)
        del extracted, distances, data  # releases the first split's matrices
        repeats = evaluate_splits(other_splits, methods, run.executor)

        summary = summarize_comparison(selection, [evaluation, *repeats], decomposition)
        summary["skipped"] = [name for name in job.methods if name not in methods]
        winner = evaluation.methods[selection.method]
        report = build_comparison_report(summary, winner, train, test)
        if not stores_distances:
            warnings = [*report.page.warnings, describe_memory_limit(summary["skipped"])]
            report = replace(report, page=replace(report.page, warnings=warnings))
        assert winner.probabilities is not None
        model = bind_descriptors(winner.model, [descriptor.train for descriptor in descriptors])
        outputs = build_collection_outputs(
            model, descriptors, winner.probabilities, report, train, test, run.executor
        )
        return write_outputs(run, job, outputs)

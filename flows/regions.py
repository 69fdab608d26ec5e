"""The flow that measures and scores region hypotheses."""

from manyfit.flows.jobs.regions import RegionsJob
from manyfit.flows.running import job_flow
from manyfit.reports.charts import make_cached_renderer
from manyfit.reports.regions import build_regions_report, choose_galleries
from manyfit.tasks.job_result import JobResult
from manyfit.tasks.publishing import publish_report
from manyfit.tasks.reading import read_input
from manyfit.tasks.regions import (
    load_model,
    measure_regions,
    predict_scores,
    render_gallery_chips,
    save_regions,
)
from manyfit.tasks.run_context import open_run_context


@job_flow
def score_regions(job: RegionsJob) -> JobResult:
    """Compute the features of region hypotheses, and score them by ground truth or by a model."""
    dataset = read_input(job)
    model = load_model(job.model, job.sun_azimuth is not None) if job.model else None
    with open_run_context(job) as run:
        table = measure_regions(dataset, job.sun_azimuth, run.executor)
        if model is not None:
            table = predict_scores(table, model)
        galleries = choose_galleries(table.frame)
        gallery_rows = {index for indices in galleries.values() for index in indices}
        chips = render_gallery_chips(dataset, table.matches, gallery_rows, run.executor)
        report = build_regions_report(dataset, table, galleries, chips)
        render_chart = make_cached_renderer()
        save_regions(table.frame, job.out, report.page, job.page, render_chart)
        is_recorded = publish_report(run, report.page, render_chart)
        paths = {"table": job.out.absolute(), "report": job.page.absolute()}
        lines = [*report.page.finding, *report.page.warnings]
        return JobResult(report.summary | {"run": run.get_statistics()}, paths, lines, is_recorded)

"""The last stages of a training flow: save, then publish, so a server failure loses nothing."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from manyfit.flows.jobs.base import TrainingJob
from manyfit.inputs.writers import write_table
from manyfit.parallel import ResultCache
from manyfit.reports import charts
from manyfit.reports.history import CandidateRun, add_run_history
from manyfit.reports.html import render_html
from manyfit.reports.page import Chart, ChartRenderer, Report
from manyfit.reports.promotion import decide_promotion
from manyfit.serialization.file import save
from manyfit.tasks.job_result import JobResult
from manyfit.tasks.paths import OUTPUT_FILENAMES, lock_path
from manyfit.tasks.publishing import publish_report
from manyfit.tasks.run_context import RunContext
from manyfit.tasks.run_history import RunHistory
from manyfit.tasks.stage_task import is_deployment_run, stage_task


@dataclass(frozen=True)
class JobOutputs:
    """The outputs of a training job."""

    model: Any
    report: Report
    predictions: Iterable[pd.DataFrame]  # of the test rows, in batches
    candidate: CandidateRun  # used by a deployment run, to decide on promotion


def write_outputs(run: RunContext, job: TrainingJob, outputs: JobOutputs) -> JobResult:
    """Write the output files, to a new directory in a deployment run, and publish the report."""
    render_chart = _make_chart_renderer(run.result_cache)
    save_outputs = save_deployment_run if is_deployment_run() else save_single_run
    directory, report = save_outputs(run, job, outputs, render_chart)
    is_recorded = publish_report(run, report.page, render_chart)
    paths = {role: directory.absolute() / name for role, name in OUTPUT_FILENAMES.items()}
    summary = [*report.page.finding, *report.page.warnings]
    return JobResult(report.summary, paths, summary, is_recorded)


@stage_task(name="save")
def save_single_run(
    run: RunContext, job: TrainingJob, outputs: JobOutputs, render_chart: ChartRenderer
) -> tuple[Path, Report]:
    """Replace the files in `job.out`. Return that directory and the final report."""
    job.check_output_paths()
    with _open_staging_directory(job.out) as staging_directory:
        report = _write_files(staging_directory, run, job, outputs, render_chart)
        for name in OUTPUT_FILENAMES.values():
            (staging_directory / name).replace(job.out / name)
    return job.out, report


# No retries: `outputs.predictions` may be an iterator, which a second attempt would find consumed.
@stage_task(name="save", retries=0)
def save_deployment_run(
    run: RunContext, job: TrainingJob, outputs: JobOutputs, render_chart: ChartRenderer
) -> tuple[Path, Report]:
    """Add a run directory to `job.out` and decide on its promotion. Return it and the report."""
    history, target_name = RunHistory(job.out), getattr(job, "target", "label")
    with _open_staging_directory(job.out) as staging_directory:
        name, production = history.make_run_name(), history.load_production_run()
        decision = decide_promotion(
            outputs.candidate, outputs.report.summary, production, target_name
        )
        report = add_run_history(outputs.report, name, decision, history.read_entries())
        outputs = replace(outputs, report=report)
        report = _write_files(staging_directory, run, job, outputs, render_chart)
        history.add_run(staging_directory, name, outputs.candidate.fitted_rows, target_name)
        if decision.is_promoted:
            history.promote_run(name)
        if job.keep:
            history.delete_old_runs(job.keep)
    return job.out / name, report


def _make_chart_renderer(result_cache: ResultCache) -> ChartRenderer:
    """Return a renderer that imports matplotlib only for a chart that is not in `result_cache`."""
    render_chart = charts.make_cached_renderer()

    def load_or_render_chart(chart: Chart) -> str:
        key = (charts.render_chart, chart)
        if (uri := result_cache.get(key)) is None:
            result_cache.put(key, uri := render_chart(chart))
        return str(uri)

    return load_or_render_chart


@contextmanager
def _open_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Lock `output_directory`, and yield an empty hidden directory inside it."""
    staging_directory = output_directory / ".manyfit-draft"
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with lock_path(output_directory):
            shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
            staging_directory.mkdir()
            try:
                yield staging_directory
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    except OSError as error:  # the error of a failed write, as on a full disk, has no filename
        message = f"cannot write the results to {output_directory.absolute()}"
        raise OSError(f"{message}: {error.strerror or error}") from error


def _write_files(
    directory: Path,
    run: RunContext,
    job: TrainingJob,
    outputs: JobOutputs,
    render_chart: ChartRenderer,
) -> Report:
    paths = {role: directory / name for role, name in OUTPUT_FILENAMES.items()}
    save(outputs.model, paths["model"])
    write_table(outputs.predictions, paths["predictions"])
    _write_text(paths["report"], render_html(outputs.report.page, render_chart))
    summary = outputs.report.summary | {"job": job.command_name, "run": run.get_statistics()}
    summary = json.loads(json.dumps(summary), parse_constant=lambda _: None)  # JSON has no NaN
    _write_text(paths["json"], json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
    return replace(outputs.report, summary=summary)


def _write_text(path: Path, text: str) -> None:
    with path.open("w", encoding="utf-8", errors="replace") as file:
        print(text, end="", file=file, flush=True)
        os.fsync(file.fileno())

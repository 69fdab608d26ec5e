"""Publishing the result of a job to the Prefect server."""

import logging
from collections.abc import Callable
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.runtime import task_run

from manyfit.reports.markdown import escape_markdown, render_markdown
from manyfit.reports.page import Chart, Page, Table
from manyfit.tasks.connection import API_ERRORS, is_server_reachable
from manyfit.tasks.run_context import RunContext
from manyfit.tasks.stage_task import is_deployment_run, stage_task

RECONNECT_TIMEOUT_SECONDS = 120


def wait_for_server() -> bool:
    """Return whether the server is reachable. A deployment run first waits for it to restart."""
    return is_server_reachable(RECONNECT_TIMEOUT_SECONDS if is_deployment_run() else 0)


@stage_task(name="publish")
def publish_report(run: RunContext, page: Page, render_chart: Callable[[Chart], str]) -> bool:
    """Create artifacts from `page` and its marked tables. Return whether the server stored them."""
    if not wait_for_server():
        return False
    blocks = [block for section in page.sections for block in section.blocks]
    try:
        markdown = render_markdown(page, render_chart)
        key = run.make_artifact_key("report")
        create_markdown_artifact(markdown, key, escape_markdown(page.title))
        for table in blocks:
            if isinstance(table, Table) and table.artifact:
                rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
                key = run.make_artifact_key(table.artifact)
                create_table_artifact(rows, key, escape_markdown(table.caption))
    except API_ERRORS:
        return False
    return True


@stage_task(name="log summary")
def log_summary(text: str, level: int = logging.INFO) -> UUID:
    """Log `text`, and return the ID of this task run, which is the last of its flow run."""
    get_run_logger().log(level, "%s", text)
    return UUID(task_run.id)

"""The stages of the regions flow."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from manyfit.atomic import write_atomically
from manyfit.inputs.writers import write_table
from manyfit.regions.chips import render_chips
from manyfit.regions.table import add_predictions, compute_region_table, load_region_model
from manyfit.reports.html import render_html
from manyfit.reports.page import Chart, Page
from manyfit.tasks.stage_task import stage_task

load_model = stage_task(name="load model")(load_region_model)
measure_regions = stage_task(name="measure regions")(compute_region_table)
predict_scores = stage_task(name="score regions")(add_predictions)
render_gallery_chips = stage_task(name="render chips")(render_chips)


@stage_task(name="save")
def save_regions(
    frame: pd.DataFrame, path: Path, page: Page, page_path: Path, render: Callable[[Chart], str]
) -> None:
    """Write the table to `path`, and its report to `page_path`."""
    write_table([frame], path)
    with write_atomically(page_path) as temporary_path:
        temporary_path.write_text(render_html(page, render), "utf-8", errors="replace")

"""The report of a region table: image chips with scores, as in Draper and Baek's Figure 1."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from manyfit.metrics import compute_regression_metrics
from manyfit.regions.chips import CHIP_SIDE
from manyfit.regions.dataset import RegionDataset
from manyfit.regions.table import RegionTable
from manyfit.reports.page import Chart, Gallery, Page, Picture, Report, Section, Series, Table
from manyfit.reports.thumbnails import thumbnail_uri

_GALLERY_SIZE, _RANKING_SIZE = 12, 100  # in a gallery, and in the ranking's table
_SCORE_LABELS = {"prediction": "predicted", "iou": "IoU"}


def choose_galleries(table: pd.DataFrame) -> dict[str, list[int]]:
    """Return the row indices of each gallery, by title."""
    table = table[table["log_area"] > 0]
    if "prediction" not in table:
        key, title = ("iou", "best to worst") if "iou" in table else ("log_area", "large to small")
        return {
            f"Hypotheses, from {title}": _sample_evenly(
                _sort_descending(table[key]), 2 * _GALLERY_SIZE
            )
        }
    ranked = _sort_descending(table["prediction"])
    galleries = {
        "Ranked highest": ranked[:_GALLERY_SIZE],
        "Sample of the remaining ranks": _sample_evenly(ranked[_GALLERY_SIZE:], _GALLERY_SIZE),
    }
    if "iou" in table:
        galleries["Largest errors"] = _sort_descending(abs(table["prediction"] - table["iou"]))[
            :_GALLERY_SIZE
        ]
    return galleries


def build_regions_report(
    dataset: RegionDataset,
    region_table: RegionTable,
    galleries: Mapping[str, Sequence[int]],
    chips: Mapping[int, NDArray],
) -> Report:
    """Return the summary and the page of a region table."""
    table = region_table.frame
    summary = _build_summary(dataset, region_table)
    legend = "The hypothesis is outlined in yellow"
    legend += ", and the true region that it overlaps best in cyan." if "iou" in table else "."
    ranks = _compute_ranks(table)
    sections = [
        Section(
            title,
            [legend, Gallery([_build_thumbnail(table, ranks, row, chips[row]) for row in rows])],
            False,
        )
        for title, rows in galleries.items()
        if rows
    ]
    if "prediction" in table:
        sections.append(Section("Ranking", [_build_ranking(table)]))
    sections.append(
        Section(
            "Scores and features", [*_build_histograms(table), _build_feature_table(region_table)]
        )
    )
    headline = {
        name.capitalize(): f"{summary[name]:,}" for name in ("hypotheses", "images", "features")
    }
    if "mean_iou" in summary:
        headline["Mean IoU"] = f"{summary['mean_iou']:.3f}"
    if "model" in summary:
        headline["Model's MSE"] = f"{summary['model']['mse']:.4f}"
    warnings = list(dataset.warnings)
    if crowd_count := summary["in_crowds"]:
        warnings.append(
            f"Hypotheses inside a crowd annotation: {crowd_count:,}. As in COCO, they "
            "are ignored: their iou is missing."
        )
    return Report(
        summary,
        Page("Region hypotheses", _build_conclusions(summary, table), sections, headline, warnings),
    )


def _sort_descending(values: pd.Series) -> list[int]:
    return values.dropna().sort_values(ascending=False, kind="stable").index.tolist()


def _sample_evenly(rows: list[int], count: int) -> list[int]:
    return [rows[round(index)] for index in np.linspace(0, len(rows) - 1, min(count, len(rows)))]


def _compute_ranks(table: pd.DataFrame) -> dict[int, int]:
    order = _sort_descending(table["prediction"]) if "prediction" in table else []
    return {row: rank for rank, row in enumerate(order, 1)}


def _build_summary(dataset: RegionDataset, region_table: RegionTable) -> dict[str, Any]:
    table = region_table.frame
    summary: dict[str, Any] = {
        "hypotheses": len(table),
        "images": len(dataset.scenes),
        "features": len(region_table.feature_names),
        "in_crowds": sum(
            int(np.append(scene.truth.is_crowd, False)[region_table.matches[rows]].sum())
            for scene, rows in zip(dataset.scenes, dataset.row_indices, strict=True)
            if scene.truth
        ),
    }
    if "iou" in table and table["iou"].notna().any():
        labeled = table.dropna(subset="iou")
        summary["mean_iou"] = float(labeled["iou"].mean())
        summary["good"] = int((labeled["iou"] >= 0.5).sum())
        if "prediction" in table:
            summary["model"] = compute_regression_metrics(labeled["prediction"], labeled["iou"])
    return summary


def _build_conclusions(summary: Mapping[str, Any], table: pd.DataFrame) -> list[str]:
    images = f"{summary['images']:,} image{'s' * (summary['images'] != 1)}"
    finding = [
        f"Measured {summary['features']} features of each hypothesis: {len(table):,} in {images}."
    ]
    if "shadow" not in table:
        finding.append("The shadow columns are omitted because no --sun-azimuth was given.")
    if "mean_iou" in summary:
        finding.append(f"The mean IoU is {summary['mean_iou']:.3f}; {summary['good']:,} reach 0.5.")
    if "model" in summary:
        finding.append(
            f"The model's MSE is {summary['model']['mse']:.4f}, which is optimistic if it was "
            "trained on any of these images."
        )
    if "prediction" in table:
        finding.append("The model's scores are in the column prediction, and ranked on the page.")
    elif "mean_iou" in summary:
        finding.append("To learn the score: manyfit bag TABLE --target iou --group image")
    return finding


def _build_thumbnail(
    table: pd.DataFrame, ranks: Mapping[int, int], row: int, chip: NDArray
) -> Picture:
    values = table.iloc[row]
    scores = [
        f"{label} {values[key]:.2f}"
        for key, label in _SCORE_LABELS.items()
        if pd.notna(values.get(key))
    ]
    name = f"id {values['id']}" + (f", rank {ranks[row]:,}" if ranks else "")
    lines = [", ".join(scores), name, values["image"]]
    return Picture(thumbnail_uri(Image.fromarray(chip), CHIP_SIDE), list(filter(None, lines)))


def _build_ranking(table: pd.DataFrame) -> Table:
    columns = [name for name in ("id", "image", *_SCORE_LABELS) if name in table]
    best = table.loc[_sort_descending(table["prediction"])[:_RANKING_SIZE], columns]
    rows = [
        [rank, *row] for rank, row in enumerate(best.to_numpy(object, na_value=None).tolist(), 1)
    ]
    return Table(
        ["rank", *columns], rows, f"The first {len(rows)}", collapsed=True, artifact="ranking"
    )


def _build_histograms(table: pd.DataFrame) -> list[Chart]:
    edges = np.linspace(0, 1, 11)
    series = [
        Series(label, np.histogram(table[key].dropna().clip(0, 1), edges)[0].tolist(), "bars")
        for key, label in _SCORE_LABELS.items()
        if key in table
    ]
    bins = [f"{low:.1f} to {low + 0.1:.1f}" for low in edges[:-1]]
    return [Chart("Hypotheses by score", bins, series, y_label="hypotheses")] if series else []


def _build_feature_table(region_table: RegionTable) -> Table:
    values = region_table.frame[region_table.feature_names].astype(float)
    statistics = pd.DataFrame({"mean": values.mean(), "standard deviation": values.std(ddof=0)})
    if "iou" in region_table.frame and region_table.frame["iou"].nunique() > 1:
        labeled = values[region_table.frame["iou"].notna()]
        statistics["correlation with IoU"] = labeled.loc[:, labeled.nunique() > 1].corrwith(
            region_table.frame["iou"]
        )
        statistics = statistics.sort_values("correlation with IoU", key=abs, ascending=False)
    rows = statistics.reset_index().to_numpy(object, na_value=None).tolist()
    return Table(["feature", *statistics], rows, "The features", collapsed=True)

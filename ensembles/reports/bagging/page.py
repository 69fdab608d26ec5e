"""The page of a bagging job: answers to the reader's questions, then the evidence."""

from manyfit.metrics.registry import METRICS
from manyfit.reports.bagging import explanation_sections, member_sections, metric_sections
from manyfit.reports.bagging.answers import answer_questions
from manyfit.reports.bagging.figures import (
    BaggingSummary,
    compute_bagging_gain,
    get_constant_name,
    get_error_name,
)
from manyfit.reports.metric_text import BRIER_NOTE, format_metric
from manyfit.reports.page import Block, Page, Section, Table

_MAX_LISTED_COLUMNS = 8  # of one kind, in the summary
_SECTIONS = (  # the title, the function, and whether the Markdown artifact includes it
    ("Comparison with baselines", metric_sections.show_baselines, True),
    ("Residuals", metric_sections.show_residuals, False),
    ("Classes", metric_sections.show_classes, False),
    ("Decision threshold", metric_sections.show_thresholds, True),
    ("Calibration", metric_sections.show_calibration, False),
    ("Prediction intervals", metric_sections.show_intervals, False),
    ("Column importance", explanation_sections.show_importance, True),
    ("Partial dependence", explanation_sections.show_partial_dependence, False),
    ("Segments with the highest error", explanation_sections.show_segments, True),
    ("Bias and variance", member_sections.show_decomposition, True),
    ("Model families", member_sections.show_families, True),
    ("Gain from bagging", member_sections.show_gain, True),
    ("Rows of highest variance", member_sections.show_disagreements, False),
    ("Members", member_sections.show_members, False),
)


def build_bagging_page(summary: BaggingSummary) -> Page:
    """Return the page that presents `summary`."""
    sections = [Section(title, show(summary), published) for title, show, published in _SECTIONS]
    sections.append(Section("Column types", _show_columns(summary), in_artifact=False))
    answers = answer_questions(summary)
    return Page(
        f"Bagged ensemble for {summary['target']} in {summary['data']}",
        [
            *(paragraph for answer in answers for paragraph in answer.paragraphs),
            f'The task for "{summary["target"]}" is {summary["task"]}: {summary["task_reason"]}.',
            " ".join([_describe_columns(summary), *summary["notes"]]),
            *([BRIER_NOTE] if "brier_binary" in summary["test"] else []),
        ],
        [section for section in sections if section.blocks],
        _get_headline(summary),
        summary["warnings"],
        answers,
    )


def _get_headline(summary: BaggingSummary) -> dict[str, str]:
    key, baselines = summary["primary_metric"], summary["baselines"]
    values = {
        f"Test {METRICS[key].label}": summary["test"][key],
        get_constant_name(summary): baselines["constant"][key],
        "Linear model": baselines["linear"][key],
        "Out-of-bag estimate": summary["out_of_bag"][key],
    }
    headline = {label: format_metric(key, value) for label, value in values.items()}
    gain = f"{compute_bagging_gain(summary):.1%}"
    return headline | {f"{get_error_name(summary)} gain from bagging": gain}


def _describe_columns(summary: BaggingSummary) -> str:
    names_by_kind: dict[str, list[str]] = {}
    for column in summary["columns"]:
        if column["kind"] not in ("identifier", "unused"):
            names_by_kind.setdefault(column["kind"], []).append(f'"{column["name"]}"')
    parts = []
    for kind, names in names_by_kind.items():
        is_listed = len(names) <= _MAX_LISTED_COLUMNS
        parts.append(f"{kind}: {', '.join(names) if is_listed else f'{len(names):,} columns'}")
    return f"Column types are {'; '.join(parts)}."


def _show_columns(summary: BaggingSummary) -> list[Block]:
    rows = [[column["name"], column["read_as"], column["reason"]] for column in summary["columns"]]
    header = ["Column", "Read as", "Reason"]
    return [Table(header, rows, "Every column but the target", collapsed=len(rows) > 30)]

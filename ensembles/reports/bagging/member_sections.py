"""The sections about the members. Their charts follow Draper and Baek's Figures 2 to 8."""

from statistics import fmean, pstdev
from typing import Any

from manyfit.reports.bagging.figures import (
    BaggingSummary,
    compute_reduction,
    get_error_name,
    is_regression,
)
from manyfit.reports.page import Block, Chart, Series, Table, format_number

_MAX_CHARTED_MEMBERS = 20


def show_families(summary: BaggingSummary) -> list[Block]:
    """Return each family's weight, error and variance, and the gain from mixing them."""
    families, name = summary["families"], get_error_name(summary)
    if len(families) == 1:
        return []
    variance, error = summary["decomposition"]["variance"], summary["growth"]["bag_error"][-1]
    best = min(families, key=lambda family: family["squared_error"])
    gain = compute_reduction(best["squared_error"], error)
    between = sum(family["between_variance"] for family in families)
    rows = [
        [
            family["name"],
            family["members"],
            f"{family['weight']:.1%}",
            family["squared_error"],
            f"{(family['within_variance'] + family['between_variance']) / (variance or 1):.1%}",
        ]
        for family in families
    ]
    return [
        f"The mix has a test {name} of {format_number(error)}, which is {abs(gain):.1%} "
        f"{'below' if gain >= 0 else 'above'} that of {best['name']}, the family that does best "
        f"alone on the test rows. {between / (variance or 1):.0%} of the members' variance is "
        "between families, and the rest within them.",
        Table(
            ["Family", "Members", "Weight", f"Test {name} alone", "Share of the variance"],
            rows,
            "Weights minimize the out-of-bag loss. A family without weight is not in the model.",
            artifact="families",
        ),
    ]


def show_gain(summary: BaggingSummary) -> list[Block]:
    """Return the error as members are added, and that of random bags."""
    growth, name, bags = summary["growth"], get_error_name(summary), summary["random_bags"]
    errors = [
        member["squared_error"] if member["weight"] else None for member in summary["members"]
    ]
    curves = [
        Series("Each member", errors, "points"),
        Series("Their running mean", growth["member_error"], "dashed"),
        Series("The bag so far", growth["bag_error"]),
    ]
    members = [error for error in errors if error is not None]

    def format_reduction(before: float, after: float) -> str:
        return f"{format_number(after)} ({compute_reduction(before, after):.1%})"

    rows: list[list[Any]] = [
        [
            label,
            statistic(members),
            format_reduction(statistic(members), statistic(bags["errors"])),
            format_reduction(statistic(members), growth["bag_error"][-1]),
        ]
        for label, statistic in (("Mean", fmean), ("Best", min), ("Worst", max))
    ]
    rows.append(["Standard deviation", pstdev(members), pstdev(bags["errors"]), None])
    random_bags = f"{len(bags['errors'])} random bags of {bags['size']}"
    return [
        Chart(
            f"Test {name} as members are added",
            _get_member_counts(summary),
            curves,
            "Members",
            name,
        ),
        Table(
            [name, "Members", random_bags, f"All {len(members)}"],
            rows,
            "In parentheses, the reduction from the members' figure in the same row.",
        ),
    ]


def show_decomposition(summary: BaggingSummary) -> list[Block]:
    """Return the bias and the variance as members are added."""
    parts = {key: format_number(value) for key, value in summary["decomposition"].items()}
    growth, name = summary["growth"], get_error_name(summary)
    bias_label = "Mean signed error" if is_regression(summary) else "True class probability - 1"
    charts = {
        "variance": ("Variance of the members", "Variance"),
        "bias": ("Bias of the members", bias_label),
        "bag_variance": ("Variance of the bag", "Variance / members"),
        "squared_bias": ("Squared bias", "Squared bias"),
    }
    return [
        f"The members' mean {name}, {parts['member_error']}, is the sum of the squared bias, "
        f"{parts['squared_bias']}, and the variance, {parts['variance']}. Averaging removes only "
        "variance. The squared bias includes the noise in the target, which no model can remove. "
        f"The bag's {name} is {format_number(growth['bag_error'][-1])}.",
        *(
            Chart(
                title, _get_member_counts(summary), [Series(title, growth[key])], "Members", label
            )
            for key, (title, label) in charts.items()
        ),
    ]


def show_disagreements(summary: BaggingSummary) -> list[Block]:
    """Return the members' errors on the rows of highest variance."""
    rows, count = summary["highest_variance"], min(len(summary["members"]), _MAX_CHARTED_MEMBERS)
    series = [Series(f"Test row {row['test_row']}", row["errors"][:count], "bars") for row in rows]
    errors = [[row["test_row"], min(row["errors"]), max(row["errors"]), row["bag"]] for row in rows]
    caption = "Signed errors on the rows of highest variance, numbered as in predictions.csv."
    return [
        Chart(f"Errors of the first {count} members", range(count), series, "Member", "Error"),
        Table(["Test row", "Lowest member", "Highest member", "The bag"], errors, caption),
    ]


def show_members(summary: BaggingSummary) -> list[Block]:
    """Return the table of members."""
    keys = ("name", "family", "weight", "test_error")
    rows = [[member[key] for key in keys] for member in summary["members"]]
    error_name = "Test MSE" if is_regression(summary) else "Test error rate"
    header = ["Member", "Family", "Weight", error_name]
    return [
        Table(header, rows, "Each member's weight and error", collapsed=True, artifact="members")
    ]


def _get_member_counts(summary: BaggingSummary) -> range:
    return range(1, len(summary["members"]) + 1)

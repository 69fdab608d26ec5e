"""A format 1 bag has one family, no supervised features, and member i trained on sample i."""

import numpy as np

from manyfit.serialization.registry import Record


def migrate_bag(record: Record) -> None:
    """Add the parameters and fitted attributes that format 2 introduced."""
    fields = record.fields
    fields |= {"recipe": "default", "split": "auto"}
    fields |= dict.fromkeys(("time_limit", "scoring", "class_weight", "time"))
    fields |= dict.fromkeys(("id", "numeric", "categorical", "text", "na_values"), ())
    if "estimators_" in fields:
        member_count, template = len(fields["estimators_"]), fields["estimator"]
        is_network = template is None or isinstance(template, Record)
        fields["families_"] = ["mlp" if is_network else type(template).__name__] * member_count
        fields["sample_indices_"] = np.arange(member_count)
        fields["target_encodings_"] = [None] * member_count
        fields["text_vectorizer_"] = fields["trend_"] = None
    if "intervals_" in fields:
        fields["domain_"] = None


def migrate_intervals(record: Record) -> None:
    """Tabulate format 1's symmetric quantiles by level, as a single bin of predictions."""
    old = record.fields
    ranks = (np.linspace(0, 1, 1001) * (old["rows"] + 1) - 1) / max(old["rows"] - 1, 1)
    ratios = np.interp(ranks, np.linspace(0, 1, len(old["quantiles"])), old["quantiles"])
    scale = {"mean_variance": old["typical"], "floor": old["floor"], "slope": old["slope"]}
    record.fields = {
        "spread_scale": Record("bagging.SpreadScale", scale),
        "scale_models": [],
        "bin_centers": np.zeros(1),
        "quantiles": np.stack([-ratios, ratios])[:, None],
    }


MIGRATIONS = {
    "bagging.BaggedClassifier": migrate_bag,
    "bagging.BaggedRegressor": migrate_bag,
    "bagging.Intervals": migrate_intervals,
}

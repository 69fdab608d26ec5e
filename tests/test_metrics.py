import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from manyfit.metrics import (
    MetricAccumulator,
    compute_classification_metrics,
    compute_metrics,
    compute_regression_metrics,
    compute_row_losses,
    compute_squared_error,
    decompose_error,
    encode_targets,
)
from manyfit.metrics.bootstrap import MetricDistribution, summarize_confidence
from manyfit.metrics.classification import (
    compute_calibration_curve,
    compute_confusion_matrix,
    describe_classes,
    evaluate_thresholds,
)

GENERATOR = np.random.default_rng(0)
CLASSES = np.array(["a", "b", "c"])
LABELS = GENERATOR.choice(CLASSES, 50, p=[0.6, 0.3, 0.1])
PROBABILITIES = GENERATOR.dirichlet(np.ones(3), 50)


def accumulate_in_blocks(outputs, y, classes, weights):
    first, second, third = (
        MetricAccumulator.from_outputs(outputs[rows], y[rows], classes, weights[rows], rows)
        for rows in np.array_split(np.arange(len(y)), 3)
    )
    return first + second + third


def create_binary_predictions(row_count, seed=0):
    """Return calibrated probabilities, with ties, and labels."""
    random = np.random.default_rng(seed)
    scores = random.beta(1, 3, row_count).round(3)
    return np.column_stack([1 - scores, scores]), (random.random(row_count) < scores).astype(int)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_weighted_regression_metrics_match_scikit_learn(offset):
    random = np.random.default_rng(1)
    (y, predictions), weights = offset + random.normal(size=(2, 50)), random.random(50)
    functions = {
        "mse": sklearn_metrics.mean_squared_error,
        "rmse": sklearn_metrics.root_mean_squared_error,
        "mae": sklearn_metrics.mean_absolute_error,
        "r2": sklearn_metrics.r2_score,
    }
    expected = {key: f(y, predictions, sample_weight=weights) for key, f in functions.items()}
    actual = compute_metrics(accumulate_in_blocks(predictions[:, None], y, None, weights))
    assert actual == pytest.approx(expected)
    assert compute_regression_metrics(predictions, y)["r2"] == pytest.approx(
        sklearn_metrics.r2_score(y, predictions)
    )


def test_weighted_binary_metrics_match_scikit_learn():
    probabilities, y = create_binary_predictions(3000)
    scores, weights = probabilities[:, 1], np.random.default_rng(1).random(3000)
    functions = {
        "log_loss": sklearn_metrics.log_loss,
        "roc_auc": sklearn_metrics.roc_auc_score,
        "average_precision": sklearn_metrics.average_precision_score,
        "brier_binary": sklearn_metrics.brier_score_loss,
    }
    expected = {key: f(y, scores, sample_weight=weights) for key, f in functions.items()}
    expected["brier"] = 2 * expected["brier_binary"]
    actual = compute_metrics(accumulate_in_blocks(probabilities, y, np.arange(2), weights))
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


def test_classification_metrics_match_scikit_learn():
    predictions = CLASSES[PROBABILITIES.argmax(axis=1)]
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(LABELS, predictions),
        "mean_class_accuracy": sklearn_metrics.balanced_accuracy_score(LABELS, predictions),
        "brier": sklearn_metrics.brier_score_loss(LABELS, PROBABILITIES, scale_by_half=False),
        "log_loss": sklearn_metrics.log_loss(LABELS, PROBABILITIES),
        "roc_auc": sklearn_metrics.roc_auc_score(LABELS, PROBABILITIES, multi_class="ovr"),
        "average_precision": sklearn_metrics.average_precision_score(LABELS, PROBABILITIES),
    }
    actual = compute_classification_metrics(PROBABILITIES, LABELS, CLASSES)
    assert actual == pytest.approx(expected)
    targets = encode_targets(LABELS, CLASSES)
    assert compute_squared_error(PROBABILITIES, targets) == pytest.approx(expected["brier"])


def test_unknown_label_is_a_class_with_probability_zero():
    probabilities, labels = np.array([[0.0, 0.4, 0.6]]), np.array(["z"])
    assert compute_row_losses(probabilities, labels, CLASSES) == pytest.approx([0.16 + 0.36 + 1])
    assert compute_classification_metrics(probabilities, labels, CLASSES)["accuracy"] == 0


def test_accumulators_add_across_sets_of_rows():
    first, second, combined = (
        MetricAccumulator.from_outputs(PROBABILITIES[rows], LABELS[rows], CLASSES)
        for rows in (slice(7), slice(7, None), slice(None))
    )
    assert compute_metrics(first + second) == pytest.approx(compute_metrics(combined))


def test_member_error_is_squared_bias_plus_variance():
    # Members predict 1 and 5 for the target 0: the mean is 3, and the errors are 1 and 25.
    actual = decompose_error(np.array([[[1.0]], [[5.0]]]), np.zeros((1, 1)))
    assert actual == {"member_error": 13, "squared_bias": 9, "variance": 4}


def test_only_ranking_metrics_use_a_sample_of_a_large_test_set(monkeypatch):
    monkeypatch.setattr("manyfit.metrics.accumulator.MAX_SAMPLE_VALUES", 4000)
    probabilities, y = create_binary_predictions(9000)
    accumulator = accumulate_in_blocks(probabilities, y, np.arange(2), np.ones(9000))
    actual, scores = compute_metrics(accumulator), probabilities[:, 1]
    assert len(accumulator.sample.weights) == 2000
    assert actual["log_loss"] == pytest.approx(sklearn_metrics.log_loss(y, scores))
    assert actual["roc_auc"] == pytest.approx(sklearn_metrics.roc_auc_score(y, scores), abs=0.03)


def test_class_scores_and_confusion_matrix_match_scikit_learn():
    labels = np.append(LABELS[:-1], "z")
    accumulator = MetricAccumulator.from_outputs(PROBABILITIES, labels, CLASSES)
    predictions = CLASSES[PROBABILITIES.argmax(axis=1)]
    expected = sklearn_metrics.confusion_matrix(labels, predictions)[:, :3]
    assert (
        compute_confusion_matrix(accumulator, "row_count").to_numpy().tolist() == expected.tolist()
    )
    scores = sklearn_metrics.precision_recall_fscore_support(
        labels, predictions, average=None, zero_division=np.nan
    )
    keys = ("precision", "recall", "f1", "rows")
    actual = [[entry[key] for entry in describe_classes(accumulator)] for key in keys]
    np.testing.assert_allclose(actual, scores)


def test_calibration_and_threshold_scores_match_scikit_learn():
    probabilities, y = create_binary_predictions(1000)
    sample = MetricAccumulator.from_outputs(probabilities, y, np.arange(2)).sample
    expected = calibration_curve(y, probabilities[:, 1], n_bins=10, strategy="quantile")
    actual = [
        [entry["frequency"], entry["probability"]] for entry in compute_calibration_curve(sample)
    ]
    np.testing.assert_allclose(np.transpose(actual), expected)
    scores = sklearn_metrics.precision_recall_fscore_support(
        y, probabilities[:, 1] >= 0.3, average=None
    )
    for class_index in (0, 1):
        (entry,) = evaluate_thresholds(sample, [0.3], class_index)
        actual = [entry[key] for key in ("precision", "recall", "f1")]
        assert actual == pytest.approx([values[class_index] for values in scores[:3]])


@pytest.mark.parametrize("group_size", [1, 25])
def test_confidence_interval_is_the_t_interval_of_the_groups(group_size):
    errors = np.random.default_rng(0).uniform(size=1000 // group_size)
    groups = np.repeat(np.arange(len(errors)), group_size)
    accumulator = MetricAccumulator.from_outputs(
        errors[groups, None], 0 * groups, None, None, groups
    )
    expected = np.array(stats.ttest_1samp(errors, 0).confidence_interval()) - errors.mean()
    actual = MetricDistribution.from_accumulator(accumulator).compute_intervals()["mae"]
    assert actual - errors.mean() == pytest.approx(expected, rel=0.2)


def test_roc_auc_interval_has_the_width_of_its_sampling_distribution():
    datasets = [create_binary_predictions(6000, seed) for seed in range(60)]
    deviation = np.std([sklearn_metrics.roc_auc_score(y, p[:, 1]) for p, y in datasets])
    probabilities, y = datasets[0]
    untied = probabilities + np.random.default_rng(0).uniform(0, 1e-6, (6000, 1))
    accumulator = MetricAccumulator.from_outputs(untied, y, np.arange(2))
    lower, upper = MetricDistribution.from_accumulator(accumulator).compute_intervals()["roc_auc"]
    assert upper - lower == pytest.approx(2 * 1.96 * deviation, rel=0.25)


def test_differences_are_paired():
    errors = np.random.default_rng(0).uniform(size=(200, 1))
    model, baseline = (
        MetricAccumulator.from_outputs(scale * errors, np.zeros(200), None) for scale in (1, 1.01)
    )
    lower, upper = summarize_confidence(model, {"b": baseline})["differences"]["b"]["mae"][
        "interval"
    ]
    assert -0.006 < lower < -0.01 * errors.mean() < upper < -0.004


def test_undefined_metrics_and_intervals_are_marked():
    accumulator = MetricAccumulator.from_outputs(
        np.tile([0.9, 0.1], (9, 1)), np.zeros(9), np.arange(2)
    )
    assert np.isnan(compute_metrics(accumulator)["roc_auc"])
    assert set(MetricDistribution.from_accumulator(accumulator).compute_intervals().values()) == {
        None
    }

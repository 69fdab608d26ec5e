import numpy as np
import pytest

from manyfit import BoostedSVMClassifier
from manyfit.boosting import classifier
from manyfit.boosting.evaluation import decompose_brier_score, evaluate_boosting
from manyfit.boosting.fitting import fit_boosting
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.pairwise import Metric
from manyfit.parallel import JoblibExecutor


def test_unknown_class_adds_one_to_the_error_and_the_bias():
    # Two models output (1, 0) and (0, 1) for one item, whose class neither knows.
    actual = decompose_brier_score(np.eye(2)[:, None], np.array([-1]))
    assert actual == pytest.approx({"member_error": 2, "squared_bias": 1.5, "variance": 0.5})


@pytest.mark.parametrize("rule", ["confidence", "discrete"])
def test_blockwise_evaluation_matches_the_estimator(rule, monkeypatch):
    y, executor = np.arange(700) % 3, JoblibExecutor(1)
    views = np.eye(3)[y] + np.random.default_rng(0).normal(size=(2, 700, 3))
    descriptors = [Descriptor(str(i), view[:90], Metric("l1")) for i, view in enumerate(views)]
    features, y_test = {str(i): view[90:] for i, view in enumerate(views)}, y[90:]
    model = BoostedSVMClassifier(rule=rule, n_estimators=3).set_input_layout(descriptors)
    fold_models = fit_boosting(model, descriptors, y[:90], np.arange(90), executor)
    unblocked = evaluate_boosting(model, fold_models, features, y_test, executor)

    monkeypatch.setattr(classifier, "_KERNEL_ENTRIES_PER_BLOCK", 1)  # blocks of 256, 256 and 98
    actual = evaluate_boosting(model, fold_models, features, y_test, executor)
    np.testing.assert_allclose(actual.probabilities, model.predict_proba(features), atol=1e-5)
    assert actual.accuracy_by_round[-1] == pytest.approx(model.score(features, y_test))
    expected = (model.member_probabilities(features).argmax(axis=2) == y_test).mean(axis=1)
    assert [member.metrics["accuracy"] for member in actual.members] == pytest.approx(expected)
    assert actual.ensemble.decomposition == pytest.approx(unblocked.ensemble.decomposition, 1e-4)

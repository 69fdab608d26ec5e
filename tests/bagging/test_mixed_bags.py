"""The default recipe: several families, supervised features, and weights across families."""

from collections import Counter
from dataclasses import replace
from itertools import count, permutations
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.metrics import roc_auc_score

from manyfit import BaggedClassifier, BaggedRegressor, InputError, MLPRegressor, load, save
from manyfit.bagging import members, recipes
from manyfit.bagging.fitting import fit_bag
from manyfit.bagging.members import fit_member
from manyfit.bagging.plan import plan_members
from manyfit.bagging.sources.base import TrainingRows
from manyfit.bagging.sources.in_memory import InMemorySource
from manyfit.bagging.weighting import WeightingProblem, compute_family_weights
from manyfit.neural_network import trainer
from manyfit.parallel import JoblibExecutor

X, Y = make_friedman1(400, noise=1, random_state=0)


def fit_with_all_members(n_jobs=None, **parameters):
    bag = BaggedRegressor(random_state=0, **parameters)
    return fit_bag(bag, InMemorySource(TrainingRows(X, Y)), JoblibExecutor(n_jobs))


@pytest.fixture(scope="module")
def default_fit():
    return fit_with_all_members()


def test_the_default_bag_trains_every_kind_of_family_on_five_folds(default_fit):
    counts = Counter(default_fit.family_names)
    assert {"mlp", "gradient_boosting", "randomized_trees", "linear"} <= counts.keys()
    assert set(counts.values()) == {5}
    assert not np.isnan(default_fit.bag.oob_prediction_).any()


def test_weights_are_inverse_errors_within_a_family_and_sum_to_one(default_fit):
    bag = default_fit.bag
    products = pd.Series(bag.weights_ * bag.oob_errors_).groupby(bag.families_)
    np.testing.assert_allclose(products.min(), products.max())
    assert bag.weights_.sum() == pytest.approx(1)
    np.testing.assert_allclose(bag.predict(X), bag.weights_ @ bag.member_outputs(X)[..., 0])


def test_members_without_weight_are_not_stored(default_fit):
    assert len(default_fit.bag.estimators_) == np.count_nonzero(default_fit.weights) < 25
    assert default_fit.bag.weights_.min() > 0


def test_a_smaller_bag_on_one_thread_has_the_first_members_of_a_larger_one(default_fit):
    smaller, features = fit_with_all_members(1, n_estimators=8), default_fit.bag.preprocess_table(X)
    expected = default_fit.pool.predict_outputs(features)[:8]
    np.testing.assert_array_equal(smaller.pool.predict_outputs(features), expected)


def test_a_saved_bag_has_no_library_objects_and_no_out_of_bag_array(default_fit, tmp_path):
    save(default_fit.bag, path := tmp_path / "model.manyfit")
    with ZipFile(path) as archive:
        tree = archive.read("model.json")
    assert b'"foreign"' not in tree and b"oob_prediction_" not in tree
    np.testing.assert_array_equal(
        load(path).predict_interval(X), default_fit.bag.predict_interval(X)
    )


@pytest.mark.parametrize(
    "parameters", [{"recipe": "nets"}, {"max_iter": 2}, {"hidden_layer_sizes": [4]}]
)
def test_network_settings_select_networks_only(parameters):
    models = fit_with_all_members(n_estimators=4, **parameters).pool.models
    assert [type(model) for model in models] == [MLPRegressor] * 4


def test_an_estimator_and_a_recipe_conflict():
    with pytest.raises(InputError, match="not both"):
        BaggedRegressor(MLPRegressor(), recipe="paper").fit(X, Y)


@pytest.mark.parametrize("recipe", ["default", "nets"])
def test_an_expired_time_limit_still_gives_one_member(recipe):
    fit = fit_with_all_members(time_limit=1e-9, recipe=recipe)
    assert len(fit.weights) == 1
    assert fit.bag.score(X, Y) > 0.3


def test_a_time_limit_shortens_first_members_and_abandons_later_ones(monkeypatch):
    plan = plan_members(BaggedRegressor(random_state=0), InMemorySource(TrainingRows(X, Y)))
    networks = [spec for spec in plan.members if spec.family.name == "mlp"]
    complete = fit_member(plan.context, networks[0])

    def fit_within_ticks(spec, tick_count):  # each reading of the clock takes a second
        with monkeypatch.context() as patch:
            clock = SimpleNamespace(time=count().__next__)
            for module in (members, trainer):
                patch.setattr(module, "time", clock)
            return fit_member(replace(plan.context, deadline=tick_count), spec)

    shortened = fit_within_ticks(networks[0], 20)
    assert shortened.model.n_iter_ < complete.model.n_iter_ / 2
    assert shortened.oob_error < Y.var() / 2
    assert fit_within_ticks(networks[1], 20) is None
    assert fit_within_ticks(networks[1], 10**6).model.n_iter_ > shortened.model.n_iter_


def test_a_generous_time_limit_adds_configurations(monkeypatch, default_fit):
    monkeypatch.setattr(recipes, "_TIME_LIMITED_BLOCKS", 1)
    fit = fit_with_all_members(time_limit=10**6)
    assert set(fit.family_names) - set(default_fit.family_names) == {"gradient_boosting_2", "mlp_3"}
    np.testing.assert_array_equal(fit.oob_errors[:25], default_fit.oob_errors)


def test_family_weights_match_the_closed_form_for_independent_errors():
    random = np.random.default_rng(0)
    errors = random.normal(size=(3, 50_000, 1)) * np.array([1, 2, 30])[:, None, None]
    problem = WeightingProblem(errors, np.zeros(50_000), np.ones(50_000), False)
    assert compute_family_weights(problem) == pytest.approx([0.8, 0.2, 0], abs=0.01)


def make_reviews(row_count, seed):
    """The label follows one word among random ones."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=row_count)
    words = random.choice(["".join(word) for word in permutations("aeilnrst", 3)], (row_count, 8))
    opinions = np.array(["Awful", "splendid!"])[labels]
    texts = [f"{' '.join(row)} {opinion}" for row, opinion in zip(words, opinions, strict=True)]
    return pd.DataFrame({"review": texts}), labels


def test_free_text_alone_is_learned_and_saved(tmp_path):
    bag = BaggedClassifier(n_estimators=4, random_state=0).fit(*make_reviews(300, 0))
    save(bag, tmp_path / "model.manyfit")
    model = load(tmp_path / "model.manyfit")
    assert model.score(*make_reviews(200, 1)) > 0.97
    new = pd.DataFrame({"review": ["SPLENDID", "so awful \N{GRINNING FACE}", "", None]})
    assert model.predict(new).tolist()[:2] == [1, 0]


def test_a_category_with_hundreds_of_levels_is_learned():
    random = np.random.default_rng(0)
    shops, effects = random.integers(200, size=3000), random.normal(size=200)
    table = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": random.normal(size=3000)})
    bag = BaggedRegressor(n_estimators=1, random_state=0).fit(table[:2500], effects[shops[:2500]])
    assert bag.families_ == ["gradient_boosting"]
    assert bag.score(table[2500:], effects[shops[2500:]]) > 0.9


def test_supervised_features_do_not_leak_shuffled_labels_into_the_estimate():
    table, labels = make_reviews(1000, 0)
    random = np.random.default_rng(1)
    table["shop"] = [f"s{shop}" for shop in random.integers(100, size=1000)]
    labels = random.permutation(labels)
    bag = BaggedClassifier(random_state=0).fit(table, labels)
    assert roc_auc_score(labels, bag.oob_decision_function_[:, 1]) == pytest.approx(0.5, abs=0.06)


def test_small_samples_differ_between_members_and_cover_the_table():
    bag = BaggedRegressor(n_estimators=40, max_samples=0.05, max_iter=1, weights="uniform")
    samples = bag.set_params(random_state=0).fit(X, Y).estimators_samples_
    assert len(np.unique(np.concatenate(samples))) == len(X)


def test_samples_of_one_row_can_be_fitted():
    bag = BaggedRegressor(n_estimators=5, max_samples=1, random_state=0).fit(X, Y)
    assert np.isfinite(bag.predict(X)).all()


def test_an_integer_time_is_a_position_among_the_input_columns():
    table = pd.DataFrame({"key": range(400), "week": np.arange(400) // 4, "noise": X[:, 0]})
    bag = BaggedRegressor(n_estimators=1, id=["key"], time=1, random_state=0)
    assert bag.fit(table, 2.0 * table["week"]).trend_.slope == pytest.approx(2)

"""Estimators of other libraries: trusted types, probes, and nested manyfit estimators."""

import json
import re
import sys
from io import BytesIO
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeClassifier, SGDClassifier, TweedieRegressor
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.parallel import Parallel

from manyfit import BaggedRegressor, InputError, MLPRegressor, load, save
from manyfit.serialization.probe import create_probe
from tests.serialization.archives import rewrite_archive

X = np.random.default_rng(0).random((80, 3))
y = (X[:, 0] > 0.5).astype(int)
FRAME = pd.DataFrame({"size": X[:, 0], "town": np.where(y, "Bern", "Chur"), "note": "a pump"})


class MeanRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.manyfit"


def set_saved_version(path, version):
    """Edit the file as if scikit-learn `version` had written it."""
    pattern, replacement = r'"scikit-learn":"[^"]+"', f'"scikit-learn":"{version}"'
    return rewrite_archive(path, path, lambda text: re.sub(pattern, replacement, text))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        AdaBoostClassifier(n_estimators=2),
        CalibratedClassifierCV(GaussianNB(), cv=KFold(2)),
        GaussianProcessClassifier(optimizer=None),
        GradientBoostingClassifier(n_estimators=2),
        HistGradientBoostingClassifier(max_iter=2),
        KNeighborsClassifier(algorithm="ball_tree"),
        KNeighborsClassifier(algorithm="kd_tree"),
        make_pipeline(SimpleImputer(), SVC()),
        MLPClassifier(hidden_layer_sizes=(3,), max_iter=2),
        RandomForestClassifier(2),
        SGDClassifier(),
        StackingClassifier([("tree", DecisionTreeClassifier())], RidgeClassifier(), cv=2),
        TweedieRegressor(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_ordinary_estimator_has_a_probe_and_loads_without_trusted(estimator, path):
    save(estimator.fit(X, y), path)
    assert create_probe(estimator) is not None
    np.testing.assert_array_equal(load(path).predict(X), estimator.predict(X))


def test_user_class_needs_trusted(path):
    save(MeanRegressor().fit(X, y), path)
    type_name = f"{__name__}.MeanRegressor"
    with pytest.raises(InputError, match=re.escape(f"trusted=['{type_name}']")):
        load(path)
    assert load(path, trusted=[type_name]).mean_ == y.mean()


def test_scikit_learn_class_that_is_no_part_of_an_estimator_needs_trusted(path):
    save(Ridge(alpha=Parallel), path)
    with pytest.raises(InputError, match=r"trusted=\['sklearn\.utils\.parallel\.Parallel'\]"):
        load(path)


def test_estimator_that_scikit_learn_removed_names_the_version_to_install(path, monkeypatch):
    removed_class = type("Removed", (Ridge,), {"__module__": "sklearn.linear_model._removed"})
    monkeypatch.setitem(
        sys.modules, removed_class.__module__, SimpleNamespace(Removed=removed_class)
    )
    save(removed_class(), path)
    with pytest.raises(InputError, match=r"Removed does not exist.*install scikit-learn==0\.1"):
        load(set_saved_version(path, "0.1"))


@pytest.mark.parametrize(
    ("estimator", "get_indices"),
    [
        (DecisionTreeClassifier(), lambda model: model.tree_.children_right),
        (RandomForestClassifier(2), lambda model: model[0].tree_.feature),
        (HistGradientBoostingClassifier(max_iter=1), lambda m: m._predictors[0][0].nodes["left"]),
        (
            HistGradientBoostingClassifier(max_iter=1),
            lambda model: model._predictors[0][0].nodes["feature_idx"],
        ),
        (KNeighborsClassifier(algorithm="kd_tree"), lambda model: model._tree.get_arrays()[1]),
    ],
)
def test_tree_index_out_of_bounds_is_rejected(estimator, get_indices, path, monkeypatch):
    get_indices(estimator.fit(X, y))[0] = 10**6
    monkeypatch.setattr("manyfit.serialization.codec.create_probe", lambda estimator: None)
    save(estimator, path)
    with pytest.raises(InputError, match="index out of bounds"):
        load(path)


def test_other_library_version_loads_if_the_predictions_match(path):
    bag = BaggedRegressor(Ridge(), 2, random_state=0).fit(X, y)
    save(bag, path)
    np.testing.assert_array_equal(load(set_saved_version(path, "0.1")).predict(X), bag.predict(X))


@pytest.mark.parametrize(
    ("predict", "problem"),
    [(lambda self, X: X @ self.coef_, "predicts differently"), (lambda self, X: 1 / 0, "fails")],
)
def test_changed_predictions_are_rejected_with_both_versions(predict, problem, path, monkeypatch):
    save(BaggedRegressor(Ridge(), 2, random_state=0).fit(X, y + 10), path)
    monkeypatch.setattr(Ridge, "predict", predict)
    versions = re.escape(f"scikit-learn 0.1 (installed: {sklearn.__version__})")
    with pytest.raises(InputError, match=f"{problem}.*{versions}"):
        load(set_saved_version(path, "0.1"))


def test_probe_rows_do_not_depend_on_the_training_rows():
    first, second = (create_probe(Ridge().fit(rows, y)) for rows in (X, 5 * X + 1))
    np.testing.assert_array_equal(first.rows, second.rows)


@pytest.mark.parametrize(
    ("transformer", "final_step_only"),
    [
        ((OneHotEncoder(), ["town"]), False),
        ((StandardScaler(), make_column_selector(pattern="size")), False),
        ((TfidfVectorizer(), "note"), True),
    ],
)
def test_pipeline_that_reads_a_frame_has_a_probe(transformer, final_step_only, path):
    pipeline = make_pipeline(make_column_transformer(transformer), Ridge()).fit(FRAME, y)
    assert create_probe(pipeline).final_step_only == final_step_only
    save(pipeline, path)
    np.testing.assert_array_equal(load(path).predict(FRAME), pipeline.predict(FRAME))


def test_precomputed_kernel_has_a_probe():
    assert create_probe(SVR(kernel="precomputed").fit(X @ X.T, y)).rows.shape[1] == len(X)


def test_random_predictions_have_no_probe_and_saving_keeps_the_random_state(path):
    def fit_model():
        model = DummyClassifier(strategy="stratified", random_state=np.random.RandomState(0))
        return model.fit(X, np.arange(len(X)) % 10)

    save(model := fit_model(), path)
    assert create_probe(model) is None
    np.testing.assert_array_equal(model.predict(X), fit_model().predict(X))


def test_parameter_added_after_saving_gets_its_default(path):
    estimator = Ridge(alpha=3)
    del estimator.tol
    save(estimator, path)
    assert clone(load(path)).get_params() == Ridge(alpha=3).get_params()


def test_nested_manyfit_estimator_is_stored_by_the_registry(path):
    network = make_pipeline(StandardScaler(), MLPRegressor((4,), max_iter=3, random_state=0))
    model = VotingRegressor([("network", network), ("ridge", Ridge())]).fit(X, y)
    expected = model.predict(X)
    save(model, path)
    with ZipFile(path) as archive:
        node = json.loads(archive.read("model.json"))
        skops_archive = archive.read("arrays.bin")[slice(*node["at"])]
    assert [nested["kind"] for nested in node["nested"]] == ["nets.MLPRegressor"] * 2
    assert b"manyfit." not in ZipFile(BytesIO(skops_archive)).read("schema.json")
    loaded = load(path)
    assert loaded.named_estimators_.network[-1] is loaded.estimators_[0][-1]
    np.testing.assert_array_equal(loaded.predict(X), expected)
    np.testing.assert_array_equal(model.predict(X), expected)

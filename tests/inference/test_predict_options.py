import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression

from manyfit import BaggedClassifier, BaggedRegressor, save
from manyfit.flows.cli import execute

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"]).round(3)


class FirstColumnRegressor(BaseEstimator):
    def fit(self, X, y):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return X[:, 0]


@pytest.fixture
def run_predict(tmp_path):
    def run_predict(model, *options, rows=X):
        paths = [tmp_path / name for name in ("model.manyfit", "rows.csv", "out.csv")]
        save(model, paths[0])
        rows.to_csv(paths[1], index=False)
        status = execute(["predict", *map(str, paths[:2]), "--out", str(paths[2]), *options])
        return status, pd.read_csv(paths[2]) if paths[2].exists() else None

    return run_predict


def test_explain_and_threshold_apply_to_the_second_class(run_predict):
    bag = BaggedClassifier(LogisticRegression(), 2).fit(X, np.where(X.a > 0, "yes", "no"))
    _, frame = run_predict(bag, "--explain", "--threshold", "0.9")
    total = frame.baseline + frame.contribution_a + frame.contribution_b
    assert total.to_numpy() == pytest.approx(frame.probability_yes)
    assert (frame.prediction == "yes").equals(frame.probability_yes >= 0.9)


def test_extrapolated_rows_are_counted(run_predict, capsys):
    bag = BaggedRegressor(LinearRegression(), 5).fit(X, X.a**2)
    run_predict(bag, "--interval", "0.9", rows=pd.DataFrame({"a": [0, 900, 0], "b": 0}))
    assert "1 of 3" in capsys.readouterr().err


def test_third_party_class_needs_trusted(run_predict, capsys):
    model, name = FirstColumnRegressor().fit(X, X.a), f"{__name__}.FirstColumnRegressor"
    assert run_predict(model) == (2, None)
    assert run_predict(model, "--trusted", name, "--explain") == (2, None)
    assert "--explain requires a bag" in capsys.readouterr().err
    assert run_predict(model, "--trusted", name)[1].prediction.tolist() == X.a.tolist()

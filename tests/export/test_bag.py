from dataclasses import fields
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from manyfit import (
    BaggedClassifier,
    BaggedRegressor,
    InputError,
    KernelSVC,
    MLPRegressor,
    load,
    save,
)
from manyfit.bagging.families.linear import LinearModel
from manyfit.bagging.families.registry import FAMILY_TYPES
from manyfit.bagging.families.tree_ensemble import DecisionTree, TreeEnsemble
from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.bagging.features.target_encoding import TargetEncoding
from manyfit.bagging.member_pool import MemberPool
from manyfit.bagging.trend import TimeTrend
from manyfit.export.bag import convert_bag
from manyfit.export.graph import GraphBuilder
from manyfit.export.members.mlp import ACTIVATION_EXPORTERS, INPUT_EXPORTERS
from manyfit.export.members.registry import MEMBER_EXPORTERS
from manyfit.export.members.tree_ensemble import export_tree_ensemble
from manyfit.flows.cli import execute
from manyfit.inputs.column import Column
from manyfit.neural_network.embedding import Embedding, InputKind
from manyfit.neural_network.forward import ACTIVATIONS, Activation
from manyfit.neural_network.network import Network
from tests.export.runtimes import each_runtime, run_reference

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "serialization" / "version-1"


def make_table(row_count, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": random.normal(size=row_count),
            "serial": 1.7e9 + random.random(row_count),
            "has garden": random.random(row_count) < 0.5,
            "roof": random.choice(["tin", "Tile", "slate"], row_count),
            "street": [f"street {number}" for number in random.integers(20 + seed, size=row_count)],
            "sold": pd.Timestamp("2020")
            + pd.to_timedelta(random.integers(9999, size=row_count), "h"),
        }
    )
    y = X.area + (X.serial - 1.7e9) + (X.roof == "tin") + X.sold.dt.day_of_week / 5
    X = X.astype({"has garden": "boolean"})
    return X.mask(random.random(X.shape) < 0.1), y + random.normal(0, 0.3, row_count)


@pytest.fixture(scope="module", params=["regression", "binary", "multiclass"])
def bag(request):
    X, y = make_table(300, 0)
    if request.param == "regression":
        bag, y = BaggedRegressor(), y.clip(0)
    elif request.param == "binary":
        bag, y = BaggedClassifier(), (y > 1.4) * 5
    else:
        bag, y = BaggedClassifier(), np.array(["low", "medium", "high"])[np.digitize(y, [1, 2])]
    return bag.set_params(n_estimators=7, weights="uniform", random_state=0).fit(X, y)


def assert_equal_predictions(run_graph, bag, X):
    prediction, *probabilities = run_graph(convert_bag(bag), X)
    if hasattr(bag, "classes_"):
        np.testing.assert_allclose(probabilities[0], bag.predict_proba(X), rtol=0, atol=1e-4)
        assert prediction.tolist() == bag.predict(X).tolist()
    else:
        np.testing.assert_allclose(prediction, bag.predict(X), rtol=1e-4, atol=1e-4)


@each_runtime
def test_graph_of_every_family_equals_predict(run_graph, bag):
    assert {type(member) for member in bag.estimators_} > {TreeEnsemble, LinearModel}
    X, _ = make_table(40, 5)
    X.loc[:1, "area"] = [1e30, -50]
    assert_equal_predictions(run_graph, bag, X)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation(activation):
    X, y = make_table(100, 0)
    network = MLPRegressor(hidden_layer_sizes=(8, 4), activation=activation, max_iter=5)
    assert_equal_predictions(run_reference, BaggedRegressor(network, 2).fit(X, y), X)


@each_runtime
def test_trend_is_extrapolated(run_graph):
    X = pd.DataFrame({"day": np.arange(400.0), "noise": np.random.default_rng(0).normal(size=400)})
    bag = BaggedRegressor(n_estimators=4, time="day", random_state=0).fit(X, X.day / 10 + X.noise)
    assert bag.trend_
    new_rows = pd.DataFrame({"day": [-900, -5, 200, 450, 1e5, np.nan], "noise": 0.5})
    assert_equal_predictions(run_graph, bag, new_rows)


@pytest.mark.parametrize("name", ["bag-regressor", "bag-classifier", "bag-paper-grouped"])
def test_format_1_bag(name):
    X = pd.read_csv(VERSION_1_DIRECTORY / "inputs" / "sales.csv")
    bag = load(VERSION_1_DIRECTORY / "sales" / f"{name}.manyfit")
    assert_equal_predictions(run_reference, bag, bag.columns_.parse_table(X))


@each_runtime
def test_tree_splits_between_adjacent_float32_values(run_graph):
    lower = np.float32(0.1)
    upper = np.nextafter(lower, np.float32(1))
    threshold = 0.1 * float(lower) + 0.9 * float(upper)  # the nearest float32 is `upper`
    leaves = np.ones(2), np.zeros(2), np.array([10.0, 20.0])
    split = np.array([0]), np.array([threshold]), np.array([True]), np.array([[-1, -2]])
    no_split = *[np.empty(0)] * 3, np.empty((0, 2), int)
    trees = [DecisionTree(*split, *leaves), DecisionTree(*no_split, *(a[:1] for a in leaves))]
    model = TreeEnsemble.from_trees(trees, OneHotEncoding(np.array([np.nan]), {}), np.zeros(1), 1.0)
    graph = GraphBuilder()
    features = graph.add_input("x", np.float64).cast_to(np.float32)
    graph.add_output("y", export_tree_ensemble(features, model), (1,))
    (outputs,) = run_graph(graph.build_model(), pd.DataFrame({"x": [lower, upper, np.nan]}))
    assert outputs.ravel().tolist() == [20, 30, 30]


def test_command_writes_the_documented_interface(bag, tmp_path):
    save(bag, tmp_path / "model.manyfit")
    assert execute(["export", f"{tmp_path}/model.manyfit", "--out", f"{tmp_path}/model.onnx"]) == 0
    model = onnx.load(tmp_path / "model.onnx")
    inputs = {value.name: onnx.helper.printable_type(value.type) for value in model.graph.input}
    assert inputs == {
        **dict.fromkeys(["area", "serial"], "DOUBLE, Nx1"),
        **dict.fromkeys(["has garden", "roof", "street", "sold"], "STRING, Nx1"),
    }
    expected = ["prediction", "probabilities"] if hasattr(bag, "classes_") else ["prediction"]
    assert [value.name for value in model.graph.output] == expected
    assert {node.domain for node in model.graph.node} == {"", "ai.onnx.ml"}


def test_command_writes_nothing_for_an_unsupported_model(tmp_path, capsys):
    save(KernelSVC(), tmp_path / "model.manyfit")
    assert execute(["export", f"{tmp_path}/model.manyfit", "--out", f"{tmp_path}/model.onnx"]) == 2
    assert "cannot export a KernelSVC" in capsys.readouterr().err
    assert not (tmp_path / "model.onnx").exists()


def test_every_unsupported_part_is_named():
    X, y = make_table(60, 0)
    X = X.assign(sold=X.sold.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"), prediction=X.area)
    with pytest.raises(InputError) as error:
        convert_bag(BaggedRegressor(Ridge(), 2, text=["street"]).fit(X, y))
    for part in ("Ridge members", 'text column "street"', "Europe/Oslo", 'column "prediction"'):
        assert part in str(error.value)


def test_every_member_type_input_kind_and_activation_has_an_exporter():
    assert MEMBER_EXPORTERS.keys() == {family.member_type for family in FAMILY_TYPES} - {object}
    assert INPUT_EXPORTERS.keys() == set(InputKind)
    assert ACTIVATION_EXPORTERS.keys() == set(Activation)


EXPORTED_FIELDS = {
    Column: "name kind reason is_key offset typical_magnitude unit has_magnitudes categories "
    "is_case_sensitive parts day_first century_start has_dotted_times time_zone "
    "requires_utc_offset masks_distant_years",
    Embedding: "kinds features centers scales gains",
    LinearModel: "encoding center scale clip coefficients intercept apply_softmax",
    MemberPool: "models transforms class_count bounds trend",
    Network: "embedding layers activation softmax scale shift projection",
    OneHotEncoding: "fill_values categories",
    TargetEncoding: "category_tables text_coefficients",
    TimeTrend: "feature start stop slope",
    TreeEnsemble: "encoding input_columns roots features thresholds missing_right children "
    "leaf_sizes leaf_outputs leaf_values offset scale apply_softmax",
}


@pytest.mark.parametrize("model_type", EXPORTED_FIELDS)
def test_exporters_know_every_field(model_type):
    """A new field can change the predictions: export it or reject it, and then list it above."""
    assert {field.name for field in fields(model_type)} == set(EXPORTED_FIELDS[model_type].split())

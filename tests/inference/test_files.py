import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from manyfit import BaggedClassifier, BaggedRegressor, MLPRegressor, load, save
from manyfit.errors import InputError
from manyfit.inference.files import predict_file
from manyfit.inference.frames import build_prediction_frame
from manyfit.inputs import reader
from manyfit.inputs.tables import open_table

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": [f"{row:04}" for row in range(200)],
        "area": RNG.integers(1000, 9000, 200),
        "zone": RNG.choice(["007", "010", "B2", "NA"], 200),
        "new": RNG.random(200) < 0.5,
        "sold": pd.date_range("2020-03-04", periods=200).strftime("%d/%m/%Y"),
    }
)
TABLE["y"] = TABLE.area / 1000 + (TABLE.zone == "007") + RNG.normal(size=200)
SMALL = {"n_estimators": 5, "hidden_layer_sizes": (8,), "max_iter": 5, "random_state": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    TABLE.to_csv(directory / "t.csv", index=False)
    save(
        BaggedRegressor(**SMALL).fit(TABLE.drop(columns="y"), TABLE.y), directory / "model.manyfit"
    )
    return directory / "model.manyfit"


@pytest.fixture
def predict(tmp_path):
    def predict(model, frame, interval=None, **spelling):
        frame.to_csv(tmp_path / "new.csv", index=False, **spelling)
        predict_file(model, tmp_path / "new.csv", tmp_path / "out.csv", interval=interval)
        return pd.read_csv(tmp_path / "out.csv", dtype={"id": str}, keep_default_na=False)

    return predict


def test_a_file_gives_what_python_gives_for_the_frame_from_pandas(model, predict, tmp_path):
    written = predict(model, TABLE, interval=0.9)
    assert list(written) == ["id", "prediction", "lower", "upper", "extrapolated", "spread"]
    assert written.id.tolist() == TABLE.id.tolist()
    bag, frame = load(model), pd.read_csv(tmp_path / "new.csv")
    assert_allclose(written.prediction, bag.predict(frame))
    assert_allclose(written[["lower", "upper"]].T, bag.predict_interval(frame, 0.9))


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("mark", ",.")
def test_a_file_saved_another_way_gives_the_same_predictions(model, predict, rows, mark):
    other = TABLE.assign(
        area=[f"{area:,}".replace(",", mark) for area in TABLE.area],
        new=np.where(TABLE.new, "yes", "no"),
        zone=TABLE.zone.str.lower(),
        note="extra",
    )
    other = other.drop(columns="y").iloc[:rows, ::-1].rename(columns=str.upper)
    expected = predict(model, TABLE).prediction[:rows]
    assert_allclose(predict(model, other, sep=";").prediction, expected, rtol=1e-6)


def test_a_late_date_determines_the_order_for_the_early_batches(model, predict, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 10)
    rows = TABLE.iloc[[0] * 40_000 + [20]]
    american = rows.assign(sold=["03/04/2020"] * 40_000 + ["03/24/2020"])
    assert_allclose(predict(model, american).prediction, load(model).predict(rows), rtol=1e-6)


def test_classes_keep_their_spelling_with_their_probabilities(predict, tmp_path):
    bag = BaggedClassifier(**SMALL).fit(TABLE[["area", "y"]], TABLE.zone)
    save(bag, tmp_path / "model")
    written = predict(tmp_path / "model", TABLE.assign(area=None))
    assert_allclose(written.filter(like="probability_").sum(axis=1), 1)
    assert "probability_007" in written and "probability_NA" in written
    labels = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False).prediction
    assert labels.tolist() == bag.predict(TABLE.assign(area=None)).tolist()
    with pytest.raises(InputError, match="--interval"):
        predict(tmp_path / "model", TABLE, interval=0.9)


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("estimator", [MLPRegressor(max_iter=2), BaggedRegressor(Ridge())])
def test_a_model_saved_from_python_predicts_a_file(predict, tmp_path, estimator, as_array):
    X = TABLE[["area", "y"]].to_numpy() if as_array else TABLE[["area", "y"]]
    save(estimator.fit(X, TABLE.y), tmp_path / "model")
    written = predict(tmp_path / "model", TABLE[["id", "area", "y"]])
    assert_allclose(written.prediction, estimator.predict(X), rtol=1e-5)


def test_a_missing_column_is_named_and_nothing_is_written(model, predict, tmp_path):
    with pytest.raises(InputError, match=r'new\.csv: no column "zone"'):
        predict(model, TABLE.drop(columns="zone"))
    assert not (tmp_path / "out.csv").exists()


def test_the_input_is_never_overwritten(model, tmp_path):
    source = model.with_name("t.csv")
    (tmp_path / "link.csv").symlink_to(source)
    for out in (source, tmp_path / "link.csv"):
        with pytest.raises(InputError, match="that is the input"):
            predict_file(model, source, out)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_row_without_values_gets_a_prediction(model, tmp_path, suffix):
    frame, path = TABLE[:4].copy().astype({"new": "boolean"}), tmp_path / f"new{suffix}"
    frame.loc[1] = None
    {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[suffix](
        path, index=False
    )
    assert predict_file(model, path, tmp_path / "out.csv") == 4
    actual = pd.read_csv(tmp_path / "out.csv").prediction
    assert_allclose(actual, load(model).predict(frame), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n1\n\n3\n\n", [1, np.nan, 3]),
        ('a\n1\n""\n', [1, np.nan]),
        ("a,b\n1,x\n\n,\n3,x\n,\n\n", [1, np.nan, 3, np.nan]),
    ],
)
def test_an_empty_line_is_a_row_only_between_the_values_of_a_single_column(
    tmp_path, text, expected
):
    (tmp_path / "t.csv").write_text(text)
    values = open_table(tmp_path / "t.csv").read(keep_blank_rows=True)["a"]
    assert_allclose(values.astype(float), expected)


def test_no_identifier_is_overwritten():
    identifiers = pd.DataFrame({"actual": ["a"], "input_actual": ["b"], "prediction": ["c"]})
    frame = build_prediction_frame(None, np.ones(1), identifiers=identifiers, actual=np.zeros(1))
    assert frame.iloc[0].to_dict() == {
        "input_input_actual": "a",
        "input_actual": "b",
        "input_prediction": "c",
        "prediction": 1,
        "actual": 0,
    }

import asyncio
import logging
from base64 import b64encode
from pathlib import Path

import pandas as pd
import pytest
from fastapi.openapi.models import OpenAPI
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from manyfit import save
from manyfit.inference.files import predict_file
from manyfit.serving.app import create_app
from manyfit.serving.drift_window import WINDOW_ROWS
from manyfit.serving.model_watcher import ModelWatcher
from tests.serving.tables import convert_to_rows, make_houses
from tests.waiting import wait_until

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "serialization" / "version-1"
INPUT_DIRECTORY = VERSION_1_DIRECTORY / "inputs"
ROW = {"area": 80.5, "garden": True, "roof": "tin", "sold": "2021-03-04"}


def post_rows(client, rows, **options):
    response = client.post("/predict", json={"rows": rows, **options})
    assert response.status_code == 200, response.text
    return response.json()


def assert_equal_to_stored_predictions(client, model_path, rows):
    expected = pd.read_csv(model_path.with_suffix(".csv"))
    options = {"interval": 0.9} if "lower" in expected else {}
    actual = pd.DataFrame(post_rows(client, rows, **options)["predictions"])
    names = [name for name in expected if name not in ("file", "id")]
    pd.testing.assert_frame_equal(
        actual[names], expected[names], check_dtype=False, rtol=1e-4, atol=5e-3
    )


@pytest.mark.parametrize("row_count", [2, 40])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("regressor", {}),
        ("regressor", {"interval": 0.8, "explain": True}),
        ("classifier", {"threshold": 0.1}),
    ],
)
def test_values_are_those_of_predict(
    create_client, model_paths, tmp_path, name, options, row_count
):
    X, _ = make_houses(row_count, 1)
    X.loc[0, "roof"] = "thatch"
    X.to_csv(tmp_path / "new.csv", index=False)
    predict_file(model_paths[name], tmp_path / "new.csv", tmp_path / "out.csv", **options)
    expected = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    response = post_rows(create_client(model_paths[name]), convert_to_rows(X), **options)
    assert list(response) == ["predictions"]
    pd.testing.assert_frame_equal(pd.DataFrame(response["predictions"]), expected, rtol=1e-6)


def test_keys_and_values_are_read_as_in_a_file(client):
    row = {"Area": "80.5", "GARDEN": "yes", "roof": " Tin", "sold": "4 March 2021", "note": [1]}
    assert post_rows(client, [row]) == post_rows(client, [ROW])


def test_no_rows_give_no_predictions(client):
    assert post_rows(client, []) == {"predictions": []}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, "rows: Field required"),
        ([ROW], "body: "),
        ({"rows": [ROW, 5]}, "rows[1]: "),
        ({"rows": [{"aera": 1, "garden": 1, "roof": 1, "sold": 1}]}, 'rows[0]: no column "area"'),
        ({"rows": [ROW, {"area": 1}]}, "rows[1].garden: the field is required"),
        ({"rows": [ROW] * 50 + [ROW | {"area": "big"}]}, 'rows[50].area: "big" is not a number'),
        ({"rows": [ROW | {"area": 1e300}]}, "rows[0].area: "),
        ({"rows": [ROW | {"area": 10**400}]}, "rows[0].area: "),
        ({"rows": [ROW | {"roof": ["tin"]}]}, "rows[0].roof: expected"),
        ({"rows": [ROW | {"sold": "2021-13-45"}]}, 'rows[0].sold: "2021-13-45" is not a date'),
        ({"rows": [ROW | {"sold": "03/04/2021"}]}, 'rows[0].sold: "03/04/2021" is ambiguous'),
        ({"rows": [ROW], "interval": 90}, "interval: "),
        ({"rows": [ROW], "intervall": 0.9}, "intervall: "),
        ({"rows": [ROW], "threshold": 0.5}, "threshold"),
        ({"rows": [ROW] * 101, "explain": True}, "rows: with explain"),
    ],
)
def test_bad_input_names_the_field(client, body, expected):
    response = client.post("/predict", json=body)
    assert response.status_code == 422
    assert expected in response.json()["detail"]


def test_option_in_the_query_is_not_ignored(client):
    response = client.post("/predict?interval=0.9", json={"rows": [ROW]})
    assert response.status_code == 422
    assert "fields of the JSON body" in response.json()["detail"]


@pytest.mark.parametrize("content", [b"", b'{"rows": [', b"\xff", b"[" * 10_000])
def test_malformed_json_is_rejected(client, content):
    response = client.post("/predict", content=content)
    assert response.status_code == 422
    assert response.json()["detail"].startswith("body: Invalid JSON")


@pytest.mark.parametrize(
    ("headers", "expected_reads"), [([(b"content-length", b"1001")], 0), ([], 3)]
)
def test_oversized_body_is_not_read(model_paths, headers, expected_reads):
    app = create_app(ModelWatcher(model_paths["regressor"]), max_body_bytes=1000)
    scope = {"type": "http", "method": "POST", "path": "/predict", "query_string": b""}
    chunks, messages = [], []

    async def receive():
        chunks.append(b" " * 400)
        return {"type": "http.request", "body": chunks[-1], "more_body": True}

    async def send(message):
        messages.append(message)

    asyncio.run(app(scope | {"headers": headers}, receive, send))
    assert (messages[0]["status"], len(chunks)) == (413, expected_reads)


def test_token_is_required_except_for_health(create_client, model_paths):
    client = create_client(model_paths["regressor"], token="correct")
    assert client.get("/health").json()["status"] == "ok"
    for method, path in [("POST", "/predict"), ("GET", "/drift"), ("GET", "/openapi.json")]:
        statuses = [
            client.request(method, path, json={"rows": [ROW]}, headers=headers).status_code
            for value in ("", "Bearer wrong", "Basic correct", "Bearer correct")
            for headers in [{"Authorization": value}]
        ]
        assert statuses == [401, 401, 401, 200]


@pytest.mark.parametrize(
    ("host", "status"), [("127.0.0.1:80", 200), ("[::1]:80", 200), ("models.invalid", 403)]
)
def test_without_a_token_the_host_header_must_be_loopback(client, host, status):
    assert client.get("/drift", headers={"Host": host}).status_code == status


def test_openapi_document_has_the_columns_and_there_is_no_documentation_page(client):
    document = client.get("/openapi.json").json()
    OpenAPI.model_validate(document)
    row = document["components"]["schemas"]["Row"]
    types = {name: schema["type"][0] for name, schema in row["properties"].items()}
    assert types == {"area": "number", "garden": "boolean", "roof": "string", "sold": "string"}
    assert row["properties"]["roof"]["examples"] == ["slate", "tile", "tin"]
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_response_reports_the_drift_of_its_batch(client):
    X, _ = make_houses(200, 1)
    assert "drift" not in post_rows(client, convert_to_rows(X))
    (finding,) = post_rows(client, convert_to_rows(X.assign(area=X.area * 10.76)))["drift"]
    assert (finding["column"], finding["kind"], finding["rate"]) == ("area", "distribution", 1)


def test_drift_across_single_rows_is_logged_and_expires(create_client, model_paths, caplog):
    client = create_client(model_paths["regressor"], poll_interval=0.02)
    with caplog.at_level(logging.WARNING):
        for row in convert_to_rows(make_houses(40, 1)[0].assign(roof="thatch")):
            assert "drift" not in post_rows(client, [row])
        wait_until(lambda: client.get("/drift").json()["rows"] == 40 and caplog.messages)
    (finding,) = client.get("/drift").json()["drift"]
    assert finding["kind"] == "unseen_categories"
    assert '"thatch"' in caplog.messages[0]
    for seed in (2, 3):
        post_rows(client, convert_to_rows(make_houses(WINDOW_ROWS, seed)[0]))
    assert client.get("/drift").json() == {"rows": WINDOW_ROWS, "drift": []}


@pytest.mark.parametrize(
    "name", ["sales/bag-regressor", "sales/bag-pipeline", "numbers/svm", "numbers/net-regressor"]
)
def test_format_1_table_models(create_client, name):
    path = VERSION_1_DIRECTORY / f"{name}.manyfit"
    client, table = create_client(path), pd.read_csv(INPUT_DIRECTORY / f"{path.parent.name}.csv")
    names = client.get("/openapi.json").json()["components"]["schemas"]["Row"]["required"]
    table = table.set_axis(names, axis=1) if names[0] == "x0" else table
    assert_equal_to_stored_predictions(client, path, convert_to_rows(table))
    assert client.post("/predict", json={"rows": [{}]}).status_code == 422
    assert client.get("/drift").status_code == 404


def test_descriptor_model_reads_objects_and_arrays(create_client):
    path = VERSION_1_DIRECTORY / "descriptors" / "boost.manyfit"
    first, second = (
        pd.read_csv(INPUT_DIRECTORY / "descriptors" / f"{name}.csv") for name in ("first", "second")
    )
    pairs = zip(convert_to_rows(first), second.to_numpy().tolist(), strict=True)
    client, rows = create_client(path), [{"first": pair[0], "second": pair[1]} for pair in pairs]
    assert_equal_to_stored_predictions(client, path, rows)
    response = client.post("/predict", json={"rows": [rows[0] | {"second": [1]}]})
    assert response.json()["detail"].startswith("rows[0].second: expected an array of")


def test_image_model_reads_base64_and_never_a_path(create_client):
    path = VERSION_1_DIRECTORY / "images" / "mean-kernel.manyfit"
    client, files = create_client(path), sorted((INPUT_DIRECTORY / "images").iterdir())
    rows = [{"image": b64encode(file.read_bytes()).decode()} for file in files]
    assert_equal_to_stored_predictions(client, path, rows)
    for value in (str(files[0]), b64encode(b"not an image").decode(), None):
        response = client.post("/predict", json={"rows": [rows[0], {"image": value}]})
        assert response.status_code == 422
        assert response.json()["detail"].startswith("rows[1].image: ")


def test_a_pipeline_accepts_a_single_row_whose_category_is_null(create_client, tmp_path):
    table = pd.DataFrame({"roof": ["tin", "tile", None], "size": [1.0, 2.0, 3.0]})
    encoder = make_column_transformer((OneHotEncoder(), ["roof"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, LinearRegression()).fit(table, [1, 2, 7])
    save(pipeline, path := tmp_path / "model.manyfit")
    response = create_client(path).post("/predict", json={"rows": [{"roof": None, "size": 3}]})
    assert response.json()["predictions"][0]["prediction"] == pytest.approx(7)

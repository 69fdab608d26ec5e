from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from manyfit import BaggedClassifier, BaggedRegressor, save
from manyfit.serving.app import create_app
from manyfit.serving.model_watcher import ModelWatcher
from tests.serving.tables import make_houses


@pytest.fixture(scope="session")
def model_paths(tmp_path_factory):
    directory, (X, y) = tmp_path_factory.mktemp("models"), make_houses(300, 0)
    labels = (y > y.median()).map({True: "expensive", False: "cheap"})
    save(
        BaggedRegressor(n_estimators=4, weights="uniform", random_state=0).fit(X, y),
        directory / "regressor",
    )
    save(
        BaggedClassifier(n_estimators=4, weights="uniform", random_state=0).fit(X, labels),
        directory / "classifier",
    )
    return {path.name: path for path in directory.iterdir()}


@pytest.fixture
def create_client():
    """Return a function that starts the application for a model path, without a socket."""
    with ExitStack() as stack:

        def start_client(path, **options):
            app = create_app(ModelWatcher(path), **options)
            return stack.enter_context(TestClient(app, base_url="http://localhost:8000"))

        yield start_client


@pytest.fixture
def client(create_client, model_paths):
    return create_client(model_paths["regressor"])

"""The registry matches the classes, so that saving and loading loses no state."""

import dataclasses
import json
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import manyfit
import manyfit.vision
from manyfit import load, save
from manyfit.comparison.plain import PlainKernelClassifier
from manyfit.local.knn import NeighborsClassifier
from manyfit.serialization.registry import StoredType, find_stored_type, load_registry

MODEL_PATHS = sorted(Path(__file__).with_name("version-1").glob("*/*.manyfit"))
BAG_PARAMETERS = {"n_estimators": 3, "max_iter": 3, "random_state": 0}
ESTIMATORS = [
    manyfit.BaggedClassifier(**BAG_PARAMETERS),
    manyfit.BaggedRegressor(**BAG_PARAMETERS),
    manyfit.BoostedSVMClassifier(),
    manyfit.KernelSVC(),
    manyfit.LocalKernelClassifier(),
    manyfit.LocalLearningClassifier(n_neighbors=10),
    manyfit.MKLClassifier(),
    manyfit.MLPClassifier(max_iter=3),
    manyfit.MLPRegressor(max_iter=3),
    manyfit.RankedNeighborsClassifier(),
    manyfit.SVMKNNClassifier(),
    NeighborsClassifier(),
    PlainKernelClassifier(),
]
DESCRIPTOR_CLASSES = [
    cls
    for name in manyfit.vision.__all__
    if hasattr(cls := getattr(manyfit.vision, name), "transform") and name != "Pretrained"
]


def extract_state(value):
    """Return the state of `value`, without caches and unsaved fields, as builtins and arrays."""
    cls = type(value)
    if stored_type := find_stored_type(cls):
        unsaved = {stored_type.attributes[field] for field in stored_type.unsaved_fields}
        return cls.__name__, {
            name: extract_state(attribute)
            for name, attribute in vars(value).items()
            if name not in unsaved
            and not (name.startswith("_") or isinstance(getattr(cls, name, None), cached_property))
        }
    if isinstance(value, StrEnum):  # loaded as a plain string
        return str(value)
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if isinstance(value, dict):
        return {key: extract_state(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [extract_state(item) for item in value]
    if hasattr(value, "get_params"):  # test_third_party.py compares these
        return cls
    return np.asarray(value) if isinstance(value, pd.Index | pd.Series) else value


def save_and_load(model, directory):
    save(model, directory / "model.manyfit")
    return load(directory / "model.manyfit")


@pytest.mark.parametrize("stored_type", load_registry().values(), ids=lambda item: item.name)
def test_class_resolves_and_registers_its_declared_attributes(stored_type):
    cls = resolve_name(stored_type.class_path)
    assert find_stored_type(cls) is not None  # the path is where it is defined, not a re-export
    attributes = set(stored_type.attributes.values())
    if dataclasses.is_dataclass(cls):
        assert attributes == {field.name for field in dataclasses.fields(cls)}
    elif hasattr(cls, "get_params"):
        assert attributes >= cls().get_params(deep=False).keys()


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda item: type(item).__name__)
def test_fitted_estimator_keeps_its_state_and_predictions(estimator, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).random((60, 4)), columns=list("abcd"))
    estimator.fit(X, (3 * X["a"]).astype(int))
    loaded = save_and_load(estimator, tmp_path)
    np.testing.assert_equal(extract_state(loaded), extract_state(estimator))
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))


@pytest.mark.parametrize("cls", DESCRIPTOR_CLASSES, ids=lambda cls: cls.__name__)
def test_fitted_descriptor_keeps_its_state_and_output(cls, tmp_path):
    images = list(np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8))
    descriptor = cls().fit(images)
    loaded = save_and_load(descriptor, tmp_path)
    np.testing.assert_equal(extract_state(loaded), extract_state(descriptor))
    np.testing.assert_array_equal(loaded.transform(images), descriptor.transform(images))


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_migrated_model_keeps_its_state_in_the_current_format(path, tmp_path):
    model = load(path)
    np.testing.assert_equal(extract_state(save_and_load(model, tmp_path)), extract_state(model))


def test_fixtures_contain_every_type_of_format_1():
    type_names = set()
    for path in MODEL_PATHS:
        with ZipFile(path) as archive:
            tree = archive.read("model.json")
        json.loads(
            tree, object_hook=lambda node: type_names.add(node.get("is") and node.get("kind"))
        )
    # Format 1 had 49 types. svms.OwnDistance holds a function, and vision.Pretrained needs torch.
    assert len(type_names - {None}) == 47


def test_unregistered_attribute_is_rejected(tmp_path):
    model = manyfit.KernelSVC()
    model.new_attribute_ = 1
    with pytest.raises(TypeError, match='"new_attribute_" is not a registered field'):
        save(model, tmp_path / "model.manyfit")


def test_unsaved_field_is_read_but_not_written():
    attributes = {"C": "C", "rows": "rows_"}
    stored_type = StoredType(
        "example", "manyfit:KernelSVC", attributes, frozenset({"rows"}), frozenset()
    )
    instance = stored_type.create_instance({"C": 2, "rows": [1]})
    assert instance.rows_ == [1]
    assert stored_type.get_fields(instance) == {"C": 2}

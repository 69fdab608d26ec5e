import json
from contextlib import suppress
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from manyfit import BaggedClassifier, InputError, KernelSVC, load, save
from tests.serialization.archives import rewrite_archive

X, y = load_iris(return_X_y=True)
FUZZ = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(scope="module")
def original_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.manyfit"
    bag = BaggedClassifier(n_estimators=2, hidden_layer_sizes=[4], max_iter=2, random_state=0)
    save(bag.fit(X, y), path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "edited.manyfit"


def test_builtin_members_are_stored_without_scikit_learn(original_path):
    with ZipFile(original_path) as archive:
        assert not any(b"sklearn" in archive.read(name) for name in archive.namelist())


def test_newer_format_asks_for_an_upgrade(original_path, path):
    with pytest.raises(InputError, match=r"format version 99.*upgrade manyfit"):
        load(rewrite_archive(original_path, path, format_version=99))


def test_unregistered_type_is_rejected(original_path, path):
    def rename_type(text):
        return text.replace("bagging.BaggedClassifier", "os.system")

    with pytest.raises(InputError, match=r"unknown type 'os\.system'"):
        load(rewrite_archive(original_path, path, rename_type))


def test_excessive_compression_ratio_is_rejected(original_path, path):
    with pytest.raises(InputError, match="maximum compression ratio"):
        load(rewrite_archive(original_path, path, lambda text: text + " " * 30_000_000))


def test_user_function_is_rejected_and_the_existing_file_is_kept(path):
    path.write_text("existing")
    with pytest.raises(InputError, match="never code"):
        save(KernelSVC(metric=lambda a, b: 0), path)
    assert [child.read_text() for child in path.parent.iterdir()] == ["existing"]


@FUZZ
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_corrupt_file_is_rejected_or_predicts_the_same(original_path, path, fraction, bit_mask):
    data = bytearray(original_path.read_bytes())
    offset = int(fraction * len(data))
    data[offset] ^= bit_mask
    path.write_bytes(data if bit_mask else data[:offset])
    with suppress(InputError):
        assert np.array_equal(load(path).predict_proba(X), load(original_path).predict_proba(X))


def iterate_tree_keys(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from iterate_tree_keys(child)


@FUZZ
@given(
    st.randoms(use_true_random=False),
    st.sampled_from([None, -1, 0, 3, 10**6, 0.5, "x", "O", [], {}, [1, 2]]),
)
def test_edited_tree_never_crashes_the_loader_or_a_kernel(original_path, path, random, value):
    def replace_random_node(text):
        node, key = random.choice(list(iterate_tree_keys(tree := json.loads(text))))
        node[key] = value
        return json.dumps(tree)

    try:
        model = load(rewrite_archive(original_path, path, replace_random_node))
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        with suppress(Exception):  # an invalid model may raise, but must not crash the process
            model.predict(X)

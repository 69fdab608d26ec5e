from dataclasses import replace

import numpy as np
import pytest

from manyfit.bagging.families.shallow_trees import MIN_ROWS, ShallowTrees
from manyfit.bagging.families.tree_ensemble import DecisionTree, TreeEnsemble
from manyfit.bagging.features.one_hot import OneHotEncoding

# The inputs are features 0 and 2, and then the indicators of three categories of feature 1.
ENCODING = OneHotEncoding(np.array([np.nan, np.nan, 0.25]), {1: np.array([2.0, 0.0, 3.0])})
VALUES = np.linspace(-1, 1, 801)


def grow_tree(random, split_count, output, *, is_chain=False):
    """Split a random leaf each time, as LightGBM does; or always the leftmost one."""
    children, open_slots = np.zeros((split_count, 2), int), []
    for split in range(split_count):
        if split:
            children[open_slots.pop(-2 if is_chain else random.integers(len(open_slots)))] = split
        open_slots += [(split, 0), (split, 1)]
    for leaf, slot in enumerate(open_slots):
        children[slot] = ~leaf
    return DecisionTree(
        random.choice(5, split_count, p=[0.6, 0.1, 0.1, 0.1, 0.1]),
        random.choice(VALUES, split_count).astype(np.float32),
        random.random(split_count) < 0.5,
        children,
        np.ones(split_count + 1),
        np.full(split_count + 1, output),
        random.normal(size=split_count + 1),
    )


def create_ensemble(*trees):
    return TreeEnsemble.from_trees(trees, ENCODING, np.zeros(3), 1.0)


def test_sums_equal_those_of_descending_each_tree():
    random = np.random.default_rng(0)
    sizes = [0, 1, 255, 0, *random.integers(200, size=20), 0]
    trees = [grow_tree(random, size, index % 3) for index, size in enumerate(sizes)]
    chain = grow_tree(random, 255, 1, is_chain=True)
    chain = replace(chain, features=np.zeros(255), thresholds=np.linspace(1, -0.9, 255))
    ensemble = create_ensemble(*trees, chain)
    X = random.choice(VALUES, (600, 3)).astype(np.float32)
    X[:, 1] = random.integers(5, size=len(X))
    X[random.random(X.shape) < 0.1] = np.nan
    shallow_trees = ShallowTrees.from_ensemble(ensemble)
    assert (shallow_trees.channels["feature"] == 0).sum() > 2  # its thresholds exceed one byte
    batches = np.array_split(X, len(X) // (MIN_ROWS // 2))
    expected = np.concatenate([ensemble.predict_outputs(batch) for batch in batches])
    np.testing.assert_array_equal(shallow_trees.sum_leaves(X), expected)
    np.testing.assert_array_equal(ensemble.predict_outputs(X), expected)


@pytest.mark.parametrize(
    ("split_count", "changes"),
    [
        (256, {}),
        (1, {"leaf_outputs": np.array([0, 1])}),
        (1, {"leaf_sizes": np.array([2, 0])}),
        (0, {}),
    ],
)
def test_other_trees_are_not_converted(split_count, changes):
    tree = replace(grow_tree(np.random.default_rng(0), split_count, 0), **changes)
    assert ShallowTrees.from_ensemble(create_ensemble(tree)) is None

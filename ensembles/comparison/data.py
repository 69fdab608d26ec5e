"""The splits of a comparison, and the distance matrices that all methods share on each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from manyfit.multiview.collection import Collection, Distance, SplitDescriptor
from manyfit.multiview.distances import submit_distance_matrix
from manyfit.multiview.pairwise import PrecomputedDistance
from manyfit.parallel import DataHandle, Executor, LocalHandle


@dataclass(frozen=True)
class CollectionSplit:
    """One train/test split, as indices, so that many splits share one copy of the items."""

    train_source: Collection
    train_indices: NDArray
    test_source: Collection
    test_indices: NDArray
    seed: int
    stores_distances: bool = True  # False if the distance matrices do not fit in memory

    def take_collections(self) -> tuple[Collection, Collection]:
        """Return the training items and the test items."""
        return self.train_source.take(self.train_indices), self.test_source.take(self.test_indices)


class _PrecomputedLinearDistance(PrecomputedDistance):
    linear: ClassVar[bool] = True


@dataclass(frozen=True)
class DescriptorDistances:
    """One descriptor's distances to the training items of a split. They stay on the workers.

    If the split does not store distances, these are the descriptor's own distance and features.
    """

    name: str
    distance: Distance  # tells the estimators which kernel to apply
    train: DataHandle[NDArray]  # (training items, training items)
    test: DataHandle[NDArray]  # (test items, training items)


@dataclass(frozen=True)
class ComparisonData:
    """The input of all trials on one split. Items are indexed training items first."""

    distances: Sequence[DescriptorDistances]
    labels: NDArray
    item_hashes: NDArray
    train_count: int
    seed: int

    @classmethod
    def from_collections(
        cls,
        train: Collection,
        test: Collection,
        distances: Sequence[DescriptorDistances],
        seed: int,
    ) -> Self:
        """Combine the labels and hashes of `train` and `test` with their `distances`."""
        labels = np.concatenate([train.labels, test.labels])
        item_hashes = np.concatenate([train.item_hashes, test.item_hashes])
        return cls(distances, labels, item_hashes, len(train.labels), seed)

    @property
    def stores_distances(self) -> bool:
        return isinstance(self.distances[0].distance, PrecomputedDistance)

    @property
    def train_indices(self) -> NDArray:
        return np.arange(self.train_count)

    @property
    def test_indices(self) -> NDArray:
        return np.arange(self.train_count, len(self.labels))


def submit_descriptor_distances(
    name: str,
    train: Collection,
    test: Collection,
    seed: int,
    executor: Executor,
    stores_distances: bool = True,
) -> tuple[SplitDescriptor, DescriptorDistances]:
    """Fit the descriptor `name` on `train` alone, and submit its distance matrices."""
    descriptor = train.extract_descriptor(name, test, seed, executor)
    features, distance = descriptor.train.features, descriptor.train.distance
    if not stores_distances:
        handles = LocalHandle(features), LocalHandle(descriptor.test_features)
        return descriptor, DescriptorDistances(name, distance, *handles)
    return descriptor, DescriptorDistances(
        name,
        _PrecomputedLinearDistance() if distance.linear else PrecomputedDistance(),
        submit_distance_matrix(distance, features, None, _clip_negative, executor),
        submit_distance_matrix(
            distance, descriptor.test_features, features, _clip_negative, executor
        ),
    )


def prepare_split(split: CollectionSplit, executor: Executor) -> ComparisonData:
    """Submit the distances of every descriptor, each fitted on this split's training items."""
    train, test = split.take_collections()
    arguments = train, test, split.seed, executor, split.stores_distances
    distances = [
        submit_descriptor_distances(name, *arguments)[1] for name in train.descriptor_names
    ]
    return ComparisonData.from_collections(train, test, distances, split.seed)


def _clip_negative(distances: NDArray) -> NDArray:
    return np.maximum(distances, 0, out=distances)

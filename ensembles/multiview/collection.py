"""The interface between `boost` or `compare` and a data set of descriptor tables or images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
lazy from pandas import DataFrame
lazy from PIL.Image import Image

from manyfit.parallel import Executor

type ViewFeatures = Mapping[str, NDArray]  # descriptor name -> features, one item per row


class CollectionKind(StrEnum):
    """The input type of a collection. A model file loads it as a `str`: compare with `==`."""

    TABLES = "tables"
    IMAGES = "images"


class Distance(Protocol):
    """A symmetric distance between the features of two items. It is stored in the model."""

    @property
    def name(self) -> str:
        """The name in reports, such as "chi2"."""

    @property
    def linear(self) -> bool:
        """Whether the kernel is 1 - gamma d, which is linear if d is squared Euclidean."""

    @property
    def is_expensive(self) -> bool:
        """Whether computed blocks are written to the result cache."""

    def compute_pairwise(self, X: NDArray, Y: NDArray, /) -> NDArray:
        """Return distances of shape (len(X), len(Y)). `X is Y` for blocks on the diagonal."""


@dataclass(frozen=True)
class Descriptor:
    """The features of the training items under one descriptor, and their distance."""

    name: str
    features: NDArray  # one item per row; any shape and dtype that `distance` accepts
    distance: Distance
    column_indices: NDArray | None = None  # each item's column in precomputed `features`

    def take(self, indices: NDArray) -> Descriptor:
        """Return the descriptor of the items at `indices`."""
        column_indices = indices if self.column_indices is None else self.column_indices[indices]
        return Descriptor(self.name, self.features[indices], self.distance, column_indices)


@dataclass(frozen=True)
class SplitDescriptor:
    """One descriptor of the training items and of the test items."""

    train: Descriptor
    test_features: NDArray
    extractor: Any  # fitted on the training items; stored in the model to transform new items


class Collection(Protocol):
    """Labeled items with several descriptors."""

    @property
    def kind(self) -> CollectionKind:
        """The input type."""

    @property
    def name(self) -> str:
        """The name of the input directory."""

    @property
    def labels(self) -> NDArray:
        """The class label of each item."""

    @property
    def item_hashes(self) -> NDArray[np.uint64]:
        """A hash of each item's content, which keeps duplicates on one side of a split."""

    @property
    def descriptor_names(self) -> Sequence[str]:
        """The available descriptors."""

    @property
    def identifiers(self) -> DataFrame:
        """The columns that identify each item in predictions.csv."""

    @property
    def notes(self) -> Sequence[str]:
        """Informational messages about how the input was read."""

    @property
    def warnings(self) -> Sequence[str]:
        """Messages about probable faults in the input."""

    def take(self, indices: NDArray) -> Self:
        """Return the items at `indices`."""

    def extract_descriptor(
        self, name: str, test: Self, seed: int, executor: Executor
    ) -> SplitDescriptor:
        """Fit the extractor of descriptor `name` on these items; transform them and `test`."""

    def extract_features(self, extractors: Mapping[str, Any], executor: Executor) -> ViewFeatures:
        """Transform these items with the fitted `extractors` of a saved model."""

    def get_image(self, index: int) -> Image | None:
        """Return the item at `index` as an image for the report, or None for tables."""


@dataclass(frozen=True)
class CollectionModel:
    """The model that `boost` and `compare` save: feature extractors and a classifier.

    Attributes
    ----------
    kind : {"tables", "images"}
        The input type.
    extractors : dict
        Descriptor name -> fitted feature extractor, in the order of the classifier's views.
    classifier : estimator
        The fitted multi-view classifier, such as a `BoostedSVMClassifier`.
    """

    kind: CollectionKind
    extractors: Mapping[str, Any]
    classifier: Any

    @property
    def classes_(self) -> NDArray:
        """The class labels, in the column order of `predict_proba`."""
        return self.classifier.classes_

    def predict(self, X: Any) -> NDArray:
        """Predict class labels.

        Parameters
        ----------
        X : list of images, array-like of shape (n_samples, n_features) or dict
            Images; the concatenated descriptors; or descriptor name -> features.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.classifier.predict(self._extract_features(X))

    def predict_proba(self, X: Any) -> NDArray:
        """Predict class probabilities of shape (n_samples, n_classes). `X` is as in `predict`."""
        return self.classifier.predict_proba(self._extract_features(X))

    def _extract_features(self, X: Any) -> Any:
        if self.kind == CollectionKind.TABLES or isinstance(X, Mapping):
            return X
        images = list(X) if isinstance(X, Iterator) else X
        return {name: extractor.transform(images) for name, extractor in self.extractors.items()}

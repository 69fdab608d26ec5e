"""A directory of descriptor tables as a `Collection`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.descriptor_tables import DescriptorTables, read_descriptor_tables
from manyfit.inputs.schema import TableSchema
from manyfit.multiview.collection import (
    CollectionKind,
    Descriptor,
    Distance,
    SplitDescriptor,
    ViewFeatures,
)
from manyfit.multiview.pairwise import check_domain, resolve_distance, resolve_view_metrics
from manyfit.parallel import Executor
from manyfit.splits import disambiguate_repeated_hashes


@dataclass(frozen=True)
class TableExtractor:
    """The schema, imputation and distance of one descriptor table, fitted on the training rows."""

    columns: TableSchema
    fill_values: NDArray  # each feature's training mean
    distance: Distance

    def transform(
        self, source: DescriptorTables, name: str, row_indices: NDArray | None = None
    ) -> NDArray:
        """Return the table `name` of `source`, imputed and checked against `distance`."""
        features = _impute_missing(source.tables[name], self.fill_values)
        check_domain(self.distance, features, str(source.files[name]), row_indices)
        return features


@dataclass(frozen=True)
class TableCollection:
    """A `Collection` whose features are read from one table per descriptor."""

    kind: ClassVar[CollectionKind] = CollectionKind.TABLES
    source: DescriptorTables
    metrics: Mapping[str, str]  # by descriptor
    labels: NDArray
    item_hashes: NDArray
    row_indices: NDArray  # each item's 0-based row in its files

    @classmethod
    def read(
        cls, directory: Path, names: Sequence[str] | None, metric: Any, encoding: str | None
    ) -> Self:
        """Read the descriptors in `names`, or all. `metric` is a name, or a dict by descriptor."""
        source = read_descriptor_tables(directory, names=names, encoding=encoding)
        metrics = resolve_view_metrics(metric, list(source.tables))
        item_hashes = disambiguate_repeated_hashes(source.keys)
        return cls(source, metrics, np.asarray(source.labels), item_hashes, np.arange(len(source)))

    def read_test_directory(self, directory: Path, encoding: str | None) -> Self:
        """Read test items with this collection's schemas and label spellings."""
        source = read_descriptor_tables(
            directory, encoding=encoding, like=self.source.columns, like_labels=self.labels
        )
        labels = np.asarray(source.labels)
        return type(self)(source, self.metrics, labels, source.keys, np.arange(len(source)))

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def descriptor_names(self) -> list[str]:
        return list(self.source.tables)

    @property
    def identifiers(self) -> pd.DataFrame:
        identifiers = self.source.identifiers
        if identifiers.columns.empty:
            return pd.DataFrame({"row": self.row_indices + 1})
        return identifiers

    @property
    def notes(self) -> list[str]:
        imputation_notes = (
            f"{self.source.files[name].name}: {count:,} missing values were imputed with the mean."
            for name, table in self.source.tables.items()
            if (count := int(np.isnan(table).sum()))
        )
        return [*self.source.notes, *imputation_notes]

    @property
    def warnings(self) -> Sequence[str]:
        return self.source.warnings

    def take(self, indices: NDArray) -> Self:
        return replace(
            self,
            source=self.source.take(indices),
            labels=self.labels[indices],
            item_hashes=self.item_hashes[indices],
            row_indices=self.row_indices[indices],
        )

    def extract_descriptor(
        self, name: str, test: Self, seed: int = 0, executor: Executor | None = None
    ) -> SplitDescriptor:
        table = self.source.tables[name]
        value_counts = np.maximum((~np.isnan(table)).sum(axis=0), 1)
        means = (np.nansum(table, axis=0, dtype=np.float64) / value_counts).astype(np.float32)
        distance = resolve_distance(self.metrics[name], _impute_missing(table, means))
        extractor = TableExtractor(self.source.columns[name], means, distance)
        train = Descriptor(name, extractor.transform(self.source, name, self.row_indices), distance)
        test_features = extractor.transform(test.source, name, test.row_indices)
        return SplitDescriptor(train, test_features, extractor)

    def extract_features(self, extractors: Mapping[str, Any], executor: Executor) -> ViewFeatures:
        for name, extractor in extractors.items():
            schema = self.source.columns.get(name)
            if schema is None or _get_layout(schema) != _get_layout(extractor.columns):
                raise InputError(f'the columns of "{name}" have changed')
        return {
            name: extractor.transform(self.source, name, self.row_indices)
            for name, extractor in extractors.items()
        }

    def get_image(self, index: int) -> None:
        return None


def _impute_missing(table: NDArray, fill_values: NDArray) -> NDArray:
    is_missing = np.isnan(table)
    return np.where(is_missing, fill_values, table) if is_missing.any() else table


def _get_layout(schema: TableSchema) -> list[tuple[str, tuple]]:
    return [(column.name, tuple(column.categories)) for column in schema.used_columns]

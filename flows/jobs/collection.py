"""The settings that `boost` and `compare` share: the data, its split and its descriptors."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator
lazy import numpy as np

from manyfit.errors import InputError
from manyfit.flows.jobs.base import SPLIT_ON_COMMAS, FractionOrCount, JobPath, TrainingJob
lazy from manyfit.comparison.data import CollectionSplit
lazy from manyfit.inputs.descriptor_tables import LABELS, find_descriptor_files
lazy from manyfit.inputs.images import list_images
lazy from manyfit.multiview.collection import Collection
lazy from manyfit.multiview.pairwise import normalize_metric_name
lazy from manyfit.multiview.table_collection import TableCollection
lazy from manyfit.splits import split_by_hash, split_per_class
lazy from manyfit.tasks.result_cache import DiskResultCache
lazy from manyfit.vision.collection import read_image_collections

DEFAULT_TEST_SIZE = 0.2
NameList = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...], SPLIT_ON_COMMAS, Field(min_length=1)
]


class CollectionJob(TrainingJob):
    """A job on labeled items that have several descriptors."""

    data: JobPath
    """Directory with one subdirectory of images per class, or with labels.csv and one table per
    descriptor. Images may be split into train/, val/ and test/."""
    test: JobPath | None = None
    """Directory of test items, with the layout of the data. By default, items are held out."""
    test_size: FractionOrCount | None = None
    """Fraction or number of items to hold out. Default: 0.2."""
    train_per_class: PositiveInt | None = None
    """Train on this many items of each class, and test on the others."""
    test_per_class: PositiveInt | None = None
    """With --train-per-class: test on at most this many items of each class."""
    classes: Annotated[int, Field(ge=2)] | None = None
    """Use a random sample of this many classes."""
    descriptors: NameList | None = None
    """Descriptors to use, such as a,b: image descriptors, or the names of tables."""
    metric: NameList = ("auto",)
    """Distance for tables: chi2, sqeuclidean, euclidean, l1, cosine or intersection, for all or by
    descriptor, such as shape=chi2,size=l1. auto selects chi2 for histograms."""
    encoding: str | None = None
    """Encoding of text files that are not UTF-8, such as cp1252."""

    @model_validator(mode="after")
    def _validate_split_options(self) -> Self:
        if sum(map(bool, (self.test, self.test_size, self.train_per_class))) > 1:
            raise ValueError("give only one of --test, --test-size and --train-per-class")
        if self.test_per_class and not self.train_per_class:
            raise ValueError("--test-per-class needs --train-per-class")
        return self

    def check_output_paths(self) -> None:
        super().check_output_paths()
        if self.out.resolve() in {path.resolve() for path in (self.data, self.test) if path}:
            raise InputError(
                f"{self.out}: outputs in this directory would be read as data; choose another --out"
            )

    def read_collections(self) -> tuple[Collection, Collection | None]:
        """Return the items of the data directory, and those of the test directory, if any."""
        if _contains_tables(self.data):
            metric = self._parse_metric()
            tables = TableCollection.read(self.data, self.descriptors, metric, self.encoding)
            test = tables.read_test_directory(self.test, self.encoding) if self.test else None
            return tables, test
        if self.metric != ("auto",):
            raise InputError("--metric is for tables; each image descriptor has its own distance")
        result_cache = DiskResultCache(self.fresh)
        resplit = bool(self.test_size or self.train_per_class)
        return read_image_collections(
            self.data, self.test, self.descriptors, result_cache, resplit=resplit
        )

    def draw_split(self, data: Collection, test: Collection | None, seed: int) -> CollectionSplit:
        """Return the classes and the train/test split that `seed` selects."""
        classes = np.unique(data.labels)
        if len(classes) < 2:
            raise InputError(f"{self.data}: only one class; at least two are required")
        if len(classes) < (self.classes or 0):
            raise InputError(f"--classes {self.classes}: {self.data} has only {len(classes):,}")
        classes = np.random.default_rng(seed).permutation(classes)[: self.classes]
        rows = np.flatnonzero(np.isin(data.labels, classes))
        if test is not None:
            test_rows = np.flatnonzero(np.isin(test.labels, classes) | (self.classes is None))
            if not len(test_rows):
                raise InputError(
                    f"{self.test or self.data}: no test item has a class that --classes sampled"
                )
            return CollectionSplit(data, rows, test, test_rows, seed)
        hashes, labels = data.item_hashes[rows], data.labels[rows]
        train_indices, test_indices = (
            split_per_class(hashes, labels, self.train_per_class, self.test_per_class, seed)
            if self.train_per_class
            else split_by_hash(hashes, self.test_size or DEFAULT_TEST_SIZE, seed, labels)
        )
        return CollectionSplit(data, rows[train_indices], data, rows[test_indices], seed)

    def validate_split(self, train: Collection, test: Collection) -> None:
        """Raise `InputError` for invalid table values, before the job starts."""
        if isinstance(train, TableCollection) and isinstance(test, TableCollection):
            for name in train.descriptor_names:
                train.extract_descriptor(name, test)

    def _parse_metric(self) -> str | dict[str, str]:
        pairs = [entry.rpartition("=")[::2] for entry in self.metric]
        metrics = {
            descriptor.strip(): name if name == "auto" else normalize_metric_name(name)
            for descriptor, name in pairs
        }
        if "" in metrics and len(pairs) > 1:
            raise InputError("--metric: give one name for all, or pairs such as shape=chi2,size=l1")
        return metrics.get("", metrics)


def _contains_tables(directory: Path) -> bool:
    """Return whether the input is tables. An image directory may also have unrelated tables."""
    if not directory.is_dir():
        raise InputError(
            f"{directory}: no such directory; give one with a subdirectory of images for each "
            "class, or with labels.csv and a table for each descriptor"
        )
    tables = find_descriptor_files(directory)
    if LABELS in tables and len(tables) > 1:
        return True
    return bool(tables) and not any("/" in file for file in list_images(directory).images)

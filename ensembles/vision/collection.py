"""A directory of images, with one subdirectory for each class, as a `Collection`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy from pandas import DataFrame
lazy from sklearn.base import clone

from manyfit.errors import InputError
from manyfit.inputs.image_layout import ImageSelection, select_images
from manyfit.inputs.image_store import ImageStore
from manyfit.inputs.images import format_path, format_paths
from manyfit.inputs.intensity import IntensityScale
from manyfit.inputs.pixels import load_pixels
from manyfit.multiview.collection import CollectionKind, Descriptor, SplitDescriptor
from manyfit.parallel import Executor, MapSpec, ResultCache
from manyfit.vision.catalog import make_descriptor, resolve_descriptor_names
lazy from manyfit.vision.descriptor import extract_image_features, select_vocabulary_sample


@dataclass(frozen=True)
class ImageCollection:
    """Labeled images, all of which have been decoded into `store`."""

    name: str
    descriptor_names: Sequence[str]
    directory_notes: Sequence[str]
    warnings: Sequence[str]
    files: NDArray  # relative to the directory
    labels: NDArray
    digests: NDArray
    store: ImageStore
    kind: ClassVar[CollectionKind] = CollectionKind.IMAGES

    @property
    def item_hashes(self) -> NDArray[np.uint64]:
        """Equal for copies of an image."""
        return np.array([int(digest[-16:], 16) for digest in self.digests], np.uint64)

    @property
    def identifiers(self) -> DataFrame:
        """The column `file`."""
        return DataFrame({"file": self.files})

    @property
    def intensity_scale(self) -> IntensityScale:
        """The scale that these images define when they are the training set."""
        return IntensityScale.from_image_ranges(self.store.get_intensity_ranges(self.digests))

    @property
    def notes(self) -> Sequence[str]:
        """How the directory was read."""
        return [*self.directory_notes, *(item.describe() for item in self.intensity_scale.ranges)]

    def take(self, indices: NDArray) -> Self:
        """Return the images at `indices`."""
        files, labels, digests = self.files[indices], self.labels[indices], self.digests[indices]
        return replace(self, files=files, labels=labels, digests=digests)

    def get_image(self, index: int) -> Image.Image:
        """Return an image for display."""
        (digest,) = self.store.apply_scale(
            [str(self.digests[index])], scale := self.intensity_scale
        )
        return Image.fromarray(load_pixels(self.store[digest], scale))

    def extract_descriptor(
        self, name: str, test: Self, seed: int, executor: Executor
    ) -> SplitDescriptor:
        """Fit a descriptor on these images alone, and extract it from them and from `test`."""
        extractor = self._fit_extractor(make_descriptor(name, seed), executor)
        features = self._extract_rows(name, extractor, [*self.digests, *test.digests], executor)
        train = Descriptor(name, features[: len(self.digests)], extractor.distance)
        return SplitDescriptor(train, features[len(self.digests) :], extractor)

    def extract_features(
        self, extractors: Mapping[str, Any], executor: Executor
    ) -> Mapping[str, NDArray]:
        """Return the features of these images under a saved model's extractors."""
        return {
            name: self._extract_rows(name, extractor, list(self.digests), executor)
            for name, extractor in extractors.items()
        }

    def _fit_extractor(self, extractor: Any, executor: Executor) -> Any:
        scale = self.intensity_scale
        if not extractor.has_vocabulary:
            return extractor.fit_sample([], scale)
        spec = MapSpec(
            "codebook",
            _fit_vocabulary,
            (extractor, scale),
            [select_vocabulary_sample(self.store.apply_scale(self.digests.tolist(), scale))],
            cache_results=True,
            load_item=lambda digests: [self.store[digest] for digest in digests],
        )
        (fitted,) = executor.map(spec)
        return fitted

    def _extract_rows(
        self, name: str, extractor: Any, digests: list, executor: Executor
    ) -> NDArray:
        spec = MapSpec(
            f"{name.partition(':')[0]} image",
            extract_image_features,
            extractor,
            self.store.apply_scale(list(map(str, digests)), extractor.intensity_scale_),
            cache_results=True,
            batch_size=64,
            load_item=lambda digest: self.store[digest],
        )
        for index, row in enumerate(executor.map(spec)):  # np.stack would double the memory
            if index == 0:
                features = np.empty((len(digests), len(row)), row.dtype)
            features[index] = row
        return features


def read_image_collections(
    directory: Path,
    test_directory: Path | None = None,
    descriptor_names: Sequence[str] | None = None,
    result_cache: ResultCache | None = None,
    *,
    resplit: bool = False,
) -> tuple[ImageCollection, ImageCollection | None]:
    """Read the training images, and the test images if `select_images` finds any."""
    names, store = resolve_descriptor_names(descriptor_names), ImageStore(result_cache)
    train_selection, test_selection = select_images(directory, test_directory, resplit=resplit)
    train = _read_selection(train_selection, names, store)
    if test_selection is None:
        return train, None
    test = _read_selection(test_selection, names, store)
    if copies := test.files[np.isin(test.digests, train.digests)].tolist():
        warning = f"Test images that are also training images: {format_paths(copies)}."
        test = replace(test, warnings=[*test.warnings, warning])
    return train, test


def _read_selection(
    selection: ImageSelection, descriptor_names: Sequence[str], store: ImageStore
) -> ImageCollection:
    listing, labels = selection.listing, selection.get_labels()
    if not labels:
        raise InputError(
            f"{listing.directory}: no images in subdirectories; pass a directory with one "
            "subdirectory of images for each class"
        )
    digests = store.add_files(listing.directory, list(labels))
    files_by_digest = defaultdict(list)
    for file, digest in zip(labels, digests, strict=True):
        files_by_digest[digest].append(file)
    duplicates = [group for group in files_by_digest.values() if len(group) > 1]
    notes = list(selection.notes)
    if listing.other_files:
        notes.append(f"Ignored files without an image suffix: {format_paths(listing.other_files)}.")
    if copies := [file for group in duplicates for file in group[1:]]:
        notes.append(f"Duplicate images, kept on one side of the split: {format_paths(copies)}.")
    return ImageCollection(
        name=format_path(listing.directory.resolve().name),
        descriptor_names=descriptor_names,
        directory_notes=notes,
        warnings=[*selection.warnings, *_iter_warnings(selection, labels, duplicates)],
        files=np.array([format_path(file) for file in labels]),
        labels=np.array(list(labels.values())),
        digests=np.array(digests),
        store=store,
    )


def _fit_vocabulary(shared: tuple[Any, IntensityScale], images: list[Any]) -> Any:
    extractor, scale = shared
    return clone(extractor).fit_sample(images, scale)


def _iter_warnings(
    selection: ImageSelection, labels: Mapping[str, str], duplicates: list[list[str]]
) -> Iterator[str]:
    listing, prefixes = selection.listing, tuple(selection.prefixes)
    if files := [
        file for file in listing.images if file.startswith(prefixes) and file not in labels
    ]:
        yield f"Ignored images outside any class directory: {format_paths(files)}."
    if empty_directories := [
        path
        for path in listing.subdirectories
        if "".join(path[:-1].rpartition("/")[:2]) in prefixes
        and not any(file.startswith(path) for file in labels)
    ]:
        yield f"Ignored directories without images: {format_paths(empty_directories)}."
    conflicts = [
        " = ".join(group[:3]) for group in duplicates if len({*map(labels.get, group)}) > 1
    ]
    if conflicts:
        yield f"The same image is in more than one class: {format_paths(conflicts)}."

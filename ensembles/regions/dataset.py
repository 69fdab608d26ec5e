"""The input of a regions job: hypotheses, ground truth and image files, grouped by image."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path, PurePosixPath

import numpy as np

from manyfit.errors import InputError
from manyfit.inputs.coco import Annotation, CocoDataset, read_coco
from manyfit.inputs.image_store import hash_file, read_unchanged_file
from manyfit.inputs.intensity import IntensityScale
from manyfit.inputs.pixels import (
    ImageSize,
    Pixels,
    convert_raster,
    decode_raster,
    load_intensity_range,
    read_image_size,
)
from manyfit.regions.image_paths import ImagePathResolver
from manyfit.regions.matching import RegionSet

type CategoryCodes = dict[str | None, int]  # category id -> a code that both files share


@dataclass(frozen=True)
class Scene:
    """One image and its regions. It has no path, so the result cache identifies it by content."""

    file_digest: str
    size: ImageSize
    hypotheses: RegionSet
    truth: RegionSet | None  # None if unknown; empty if the image has no true regions


@dataclass(frozen=True)
class LoadedScene:
    """A scene with the content of its image file, which a worker may be unable to read."""

    scene: Scene
    path: str
    content: bytes

    def decode_image(self, scale: IntensityScale) -> Pixels:
        """Return the pixels at full resolution, which the annotations refer to."""
        width, height = self.scene.size
        try:
            raster = decode_raster(BytesIO(self.content), full_size=self.scene.size)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        if raster.shape[:2] != (height, width):
            raise InputError(f"{self.path}: the decoded image is not {width} x {height} pixels")
        return convert_raster(raster, scale, downsample=False)


@dataclass(frozen=True)
class RegionDataset:
    """The validated input of a regions job."""

    hypotheses: Sequence[Annotation]
    scenes: Sequence[Scene]
    row_indices: Sequence[Sequence[int]]  # for each scene, its indices into `hypotheses`
    paths: dict[str, Path]  # by file digest
    intensity_scale: IntensityScale
    warnings: Sequence[str]

    def load_scene(self, scene: Scene) -> LoadedScene:
        """Read the image file of `scene`."""
        path = self.paths[scene.file_digest]
        return LoadedScene(scene, str(path), read_unchanged_file(path, scene.file_digest))


def read_region_dataset(
    directory: Path,
    hypotheses_path: Path,
    truth_path: Path | None = None,
    intensity_range: Sequence[float] | None = None,
) -> RegionDataset:
    """Read two COCO files, join them by file name, and check them against the image headers.

    High-bit-depth images are scaled by `intensity_range`, or else by the range of all of them.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: not a directory; pass the directory of the images")
    truth = read_coco(truth_path) if truth_path else None
    candidates = read_coco(hypotheses_path, reference=truth)
    if not (hypotheses := candidates.annotations):
        raise InputError(f"{hypotheses_path}: it has no annotations, so there is nothing to score")
    if truth and truth.annotations is None:
        truth = None
    row_indices = defaultdict(list)
    for index, annotation in enumerate(hypotheses):
        row_indices[annotation.image].append(index)
    groups = [[hypotheses[index] for index in indices] for indices in row_indices.values()]
    with warnings.catch_warnings(action="ignore"):  # Pillow warns about metadata and large images
        scenes, paths = _build_scenes(directory, groups, candidates, truth)
        if intensity_range:
            scale = IntensityScale.from_limits(*intensity_range)
        else:
            scale = IntensityScale.from_image_ranges(map(load_intensity_range, paths.values()))
    if truth and all(scene.truth is None for scene in scenes):
        raise InputError(
            f'{truth_path}: unknown image: it lists neither "{hypotheses[0].image.file_name}" '
            f"(annotation {hypotheses[0].id}) nor any other image of {hypotheses_path}"
        )
    messages = list(_iter_warnings(candidates, truth, scenes))
    if not intensity_range:
        messages += [
            f"{item.describe()} For comparable features on other images, pass "
            f"--intensity-range={item.low:.9g},{item.high:.9g}; with --model, pass the range "
            "that its training table was made with."
            for item in scale.ranges
        ]
    return RegionDataset(hypotheses, scenes, list(row_indices.values()), paths, scale, messages)


def _build_scenes(
    directory: Path,
    groups: Sequence[Sequence[Annotation]],
    candidates: CocoDataset,
    truth: CocoDataset | None,
) -> tuple[list[Scene], dict[str, Path]]:
    """Return a scene for each of `groups`, the hypotheses of one image, and the image paths."""
    resolver = ImagePathResolver(directory, (item.file_name for item in candidates.images.values()))
    truth_by_name = _group_by_file_name(truth) if truth else {}
    hypothesis_codes, truth_codes = _assign_category_codes(candidates, truth or candidates)
    scenes, paths = [], {}
    for group in groups:
        image = group[0].image
        if not (path := resolver.resolve_path(image.file_name)):
            raise InputError(
                f"{candidates.path}: annotation {group[0].id}: unknown image: there is no "
                f'"{image.file_name}" in {directory}; pass the directory that the file names are '
                "relative to"
            )
        _check_image_size(path, group[0], candidates.path)
        true_group = truth_by_name.get(_normalize_file_name(image.file_name))
        true_regions = None
        if truth and true_group is not None:
            for annotation in {item.image: item for item in true_group}.values():
                if annotation.image != image:
                    _check_image_size(path, annotation, truth.path)
            true_regions = _build_region_set(true_group, truth_codes)
        with path.open("rb") as stream:
            paths[digest := hash_file(stream)] = path
        regions = _build_region_set(group, hypothesis_codes)
        scenes.append(Scene(digest, (image.width, image.height), regions, true_regions))
    return scenes, paths


def _normalize_file_name(file_name: str) -> str:
    return str(PurePosixPath(file_name))


def _group_by_file_name(coco: CocoDataset) -> dict[str, list[Annotation]]:
    groups: dict[str, list[Annotation]] = {
        _normalize_file_name(image.file_name): [] for image in coco.images.values()
    }
    for annotation in coco.annotations or []:
        groups[_normalize_file_name(annotation.image.file_name)].append(annotation)
    return groups


def _assign_category_codes(*files: CocoDataset) -> list[CategoryCodes]:
    """Match categories by name if the files share any name, and otherwise by id."""
    by_name = bool(set.intersection(*(set(file.categories.values()) for file in files)))
    used_ids = [
        dict.fromkeys(annotation.category_id for annotation in file.annotations or [])
        for file in files
    ]
    if any(list(ids) == [None] for ids in used_ids):  # a file without categories matches any
        return [dict.fromkeys(ids, 0) for ids in used_ids]
    codes: CategoryCodes = {}

    def get_code(file: CocoDataset, category_id: str | None) -> int:
        key = file.categories.get(str(category_id), category_id) if by_name else category_id
        return codes.setdefault(key, len(codes))

    return [
        {category_id: get_code(file, category_id) for category_id in ids}
        for file, ids in zip(files, used_ids, strict=True)
    ]


def _build_region_set(annotations: Sequence[Annotation], codes: CategoryCodes) -> RegionSet:
    return RegionSet(
        [annotation.spans for annotation in annotations],
        np.array([codes[annotation.category_id] for annotation in annotations], np.int64),
        np.array([annotation.is_crowd for annotation in annotations], bool),
    )


def _check_image_size(path: Path, annotation: Annotation, coco_path: Path) -> None:
    image = annotation.image
    width, height = read_image_size(path, (image.width, image.height))
    if (image.width, image.height) != (width, height):
        raise InputError(
            f"{coco_path}: annotation {annotation.id}: its image is listed as {image.width} x "
            f"{image.height} pixels, but {path} is {width} x {height}; use the annotated images"
        )


def _iter_warnings(
    candidates: CocoDataset, truth: CocoDataset | None, scenes: Sequence[Scene]
) -> Iterator[str]:
    for coco in filter(None, (candidates, truth)):
        if box_count := sum(annotation.is_bounding_box for annotation in coco.annotations or []):
            yield f"{coco.path.name}: regions represented by their bounding box: {box_count:,}."
    if empty_count := sum(not len(item.spans) for item in candidates.annotations or []):
        yield f"Empty hypotheses, whose features are all 0: {empty_count:,}."
    if not truth:
        return
    if unknown_count := sum(len(item.hypotheses.spans) for item in scenes if item.truth is None):
        yield (
            f"Hypotheses on images that {truth.path.name} does not list, whose iou is missing: "
            f"{unknown_count:,}."
        )
    true_codes = {code for scene in scenes if scene.truth for code in scene.truth.category_codes}
    if not any(true_codes.intersection(scene.hypotheses.category_codes) for scene in scenes):
        yield "No ground-truth region has the category of any hypothesis, so every iou is 0."

"""Reading COCO files: a data set with its images and categories, or a plain list of results."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from manyfit.errors import InputError
from manyfit.inputs.segmentations import Spans, decode_segmentation

MAX_FILE_BYTES = 2**31
MAX_IMAGE_PIXELS = 2**31  # pycocotools counts pixels in 32 bits


@dataclass(frozen=True)
class CocoImage:
    """An entry of "images"."""

    file_name: str  # with forward slashes
    height: int
    width: int


@dataclass(frozen=True)
class Annotation:
    """An entry of "annotations"."""

    id: int | str
    image: CocoImage
    category_id: str | None
    spans: Spans
    is_crowd: bool
    is_bounding_box: bool  # it has no segmentation, so `spans` covers its "bbox"


@dataclass(frozen=True)
class CocoDataset:
    """A COCO file. Ids are normalized to text, since tools write 7, 7.0 and "7" for the same id."""

    path: Path
    images: dict[str, CocoImage]  # by id
    categories: dict[str, str] = field(default_factory=dict)  # id -> name
    annotations: list[Annotation] | None = None  # None if the file only lists images


def read_coco(path: Path, reference: CocoDataset | None = None) -> CocoDataset:
    """Read and validate a COCO file.

    A plain list of results takes its images and categories from `reference`, and its annotations
    are numbered from 1.
    """
    match content := _read_json(path):
        case {"images": list(image_entries)}:
            images = _parse_images(path, image_entries)
            categories = _parse_categories(path, content.get("categories") or [])
            entries = content.get("annotations")
        case list() | {"annotations": list()} if reference:
            images, categories = reference.images, reference.categories
            entries = content if isinstance(content, list) else content["annotations"]
        case list() | {"annotations": list()}:
            raise InputError(
                f"{path}: a plain list of results names no images; pass it as --hypotheses, with "
                'a COCO file that lists the "images" as --truth (annotations are optional there)'
            )
        case _:
            raise InputError(f'{path}: not a COCO file; expected "images" and "annotations"')
    if entries is None:
        return CocoDataset(path, images, categories)
    if not isinstance(entries, list):
        raise InputError(f'{path}: "annotations" must be a list')
    annotations = []
    for position, entry in enumerate(entries, 1):
        may_have_id = isinstance(content, dict) and isinstance(entry, dict)
        has_id = may_have_id and isinstance(entry.get("id"), int | str)
        annotation_id = entry["id"] if has_id else position
        location = f"{path}: annotation {annotation_id}"
        try:
            annotations.append(_parse_annotation(annotation_id, entry, images))
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{location}: not a COCO region ({error})") from None
    return CocoDataset(path, images, categories, annotations)


def _read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it exceeds the limit of {MAX_FILE_BYTES:,} bytes; split it by image")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from None


def _normalize_id(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_images(path: Path, entries: list[Any]) -> dict[str, CocoImage]:
    images: dict[str, CocoImage] = {}
    for position, entry in enumerate(entries, 1):
        try:
            image_id, name = _normalize_id(entry["id"]), entry["file_name"].replace("\\", "/")
            image = CocoImage(name, int(entry["height"]), int(entry["width"]))
        except KeyError, TypeError, ValueError, AttributeError, OverflowError:
            raise InputError(
                f'{path}: entry {position} of "images" needs an id, file_name, width and height'
            ) from None
        if min(image.height, image.width) < 1 or image.height * image.width >= MAX_IMAGE_PIXELS:
            raise InputError(f"{path}: {name} has the invalid size {image.width} x {image.height}")
        if images.setdefault(image_id, image) != image:
            raise InputError(f"{path}: two images have the id {image_id}; ids must be unique")
    return images


def _parse_categories(path: Path, entries: Any) -> dict[str, str]:
    try:
        return {_normalize_id(item["id"]): str(item.get("name", item["id"])) for item in entries}
    except KeyError, TypeError:
        raise InputError(f'{path}: every entry of "categories" needs an id') from None


def _parse_annotation(
    annotation_id: int | str, entry: Any, images: dict[str, CocoImage]
) -> Annotation:
    if not isinstance(entry, dict) or "image_id" not in entry:
        raise InputError('it has no "image_id"')
    if not (image := images.get(_normalize_id(entry["image_id"]))):
        raise InputError(f'unknown image: no entry of "images" has the id {entry["image_id"]!r}')
    segmentation = entry.get("segmentation")
    if uses_box := bool(not segmentation and entry.get("bbox")):
        x, y, width, height = map(float, entry["bbox"])
        segmentation = [[x, y, x, y + height, x + width, y + height, x + width, y]]
    elif segmentation is None:
        raise InputError('it has neither a "segmentation" nor a "bbox"')
    spans = decode_segmentation(segmentation, image.height, image.width)
    category_id = None if entry.get("category_id") is None else _normalize_id(entry["category_id"])
    is_crowd = bool(int(entry.get("iscrowd") or 0))
    return Annotation(
        annotation_id, image, category_id, spans, is_crowd, uses_box and len(spans) > 0
    )

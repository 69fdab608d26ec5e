"""Region features and IoU, against scikit-image's `regionprops` and pycocotools."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as rle
from scipy import ndimage
lazy from skimage.filters import sobel
lazy from skimage.measure import regionprops, shannon_entropy

from benchmarks.case import DATA, Case, Interface, Setup, Workload
from benchmarks.processes import build_command, run_command
lazy from manyfit.inputs.writers import write_table
lazy from manyfit.parallel import JoblibExecutor
lazy from manyfit.regions.dataset import read_region_dataset
lazy from manyfit.regions.features import region_features
lazy from manyfit.regions.table import compute_region_table

HOUSES_DIRECTORY = DATA / "houses"
SUN_AZIMUTH = 238  # degrees
MARGIN = 20  # pixels around a region's bounding box
HYPOTHESES_PATH, OUTPUT_PATH = Path("hypotheses.json"), Path("regions.csv")
SHAPE_PROPERTIES = ("area", "perimeter", "solidity", "extent", "eccentricity", "axis_major_length")

type RegionPaths = tuple[Path, Path, Path]  # the image directory, the hypotheses, the ground truth


def write_house_regions(region_count: int) -> RegionPaths:
    """Write `region_count` hypotheses, repeating those of the data set as often as necessary."""
    coco = json.loads((HOUSES_DIRECTORY / "hypotheses.json").read_text())
    annotations = coco["annotations"]
    coco["annotations"] = [
        annotations[index % len(annotations)] | {"id": index} for index in range(region_count)
    ]
    HYPOTHESES_PATH.write_text(json.dumps(coco))
    return HOUSES_DIRECTORY / "images", HYPOTHESES_PATH, HOUSES_DIRECTORY / "truth.json"


def write_large_image(region_count: int, width: int = 8000) -> RegionPaths:
    """Write one square image with random quadrilaterals."""
    rng, truth_path = np.random.default_rng(0), Path("truth.json")
    pixels = rng.integers(0, 256, (width // 8, width // 8, 3), np.uint8)
    Image.fromarray(pixels).resize((width, width)).save("large.jpg")
    images = [{"id": 1, "file_name": "large.jpg", "width": width, "height": width}]
    for path in (HYPOTHESES_PATH, truth_path):
        origins = rng.uniform(0, width, (region_count, 1, 2))
        polygons = origins + rng.uniform(0, 80, (region_count, 4, 2))
        annotations = [
            {"image_id": 1, "segmentation": [polygon.ravel().tolist()]} for polygon in polygons
        ]
        path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return Path(), HYPOTHESES_PATH, truth_path


def prepare_region_table(region_count: int) -> Workload:
    paths, pixel = write_house_regions(region_count), np.ones((1, 1))
    region_features(pixel, [pixel], truth=[pixel])  # loads the kernels

    def write_features() -> None:
        table = compute_region_table(read_region_dataset(*paths), SUN_AZIMUTH, JoblibExecutor())
        write_table([table.frame], OUTPUT_PATH)

    return write_features


def prepare_regions_command(
    write_regions: Callable[[int], RegionPaths], interface: Interface, region_count: int
) -> Workload:
    images, hypotheses, truth = write_regions(region_count)
    arguments = ["regions", images, "--hypotheses", hypotheses, "--truth", truth]
    arguments += ["--sun-azimuth", SUN_AZIMUTH, "--out", OUTPUT_PATH]
    return partial(run_command, build_command(arguments, interface))


def prepare_regionprops(region_count: int) -> Workload:
    directory, *paths = write_house_regions(region_count)

    def write_features() -> None:
        # File name -> the segmentations of the hypotheses and those of the ground truth.
        segmentations: dict[str, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for path_index, path in enumerate(paths):
            coco = json.loads(path.read_text())
            names = {image["id"]: image["file_name"] for image in coco["images"]}
            for annotation in coco["annotations"]:
                name = names[annotation["image_id"]]
                segmentations[name][path_index].append(annotation["segmentation"])
        tables = Parallel(-1)(
            delayed(compute_image_table)(directory / name, *lists)
            for name, lists in segmentations.items()
        )
        pd.concat(tables).to_csv(OUTPUT_PATH)

    return write_features


def compute_image_table(path: Path, hypotheses: list[Any], truth: list[Any]) -> pd.DataFrame:
    """Return the features of one image. Channels are computed once, and cropped for each region."""
    rgb = np.asarray(Image.open(path), np.float32) / 255
    channels = np.dstack([rgb, rgb.mean(axis=2), sobel(rgb.mean(axis=2))])

    def encode_segmentation(segmentation: Any) -> Any:
        if isinstance(segmentation, dict):
            return segmentation
        return rle.merge(rle.frPyObjects(segmentation, *rgb.shape[:2]))

    hypotheses, truth = ([*map(encode_segmentation, items)] for items in (hypotheses, truth))
    rows, boxes = [], rle.toBbox(hypotheses).astype(int)
    for region, (x, y, width, height) in zip(hypotheses, boxes, strict=True):
        crop = np.s_[
            max(y - MARGIN, 0) : y + height + MARGIN, max(x - MARGIN, 0) : x + width + MARGIN
        ]
        rows.append(compute_region_row(rle.decode(region)[crop], channels[crop]))
    table = pd.DataFrame(rows)
    has_pairs = truth and hypotheses
    table["iou"] = rle.iou(hypotheses, truth, [0] * len(truth)).max(axis=1) if has_pairs else 0
    return table


def compute_region_row(mask: NDArray, channels: NDArray) -> list[float]:
    """Return the features of one region. `channels` are red, green, blue, gray and gradient."""
    (region,), is_inside = regionprops(mask), mask > 0
    pixels, gradient = channels[is_inside], channels[..., 4]
    is_boundary = is_inside & ~ndimage.binary_erosion(is_inside)
    row = [*(region[name] for name in SHAPE_PROPERTIES), *pixels.mean(axis=0), *pixels.std(axis=0)]
    row += [*np.quantile(pixels[:, 3], [0.1, 0.9]), shannon_entropy(np.uint8(255 * pixels[:, 3]))]
    row += [gradient[is_boundary].mean(), np.mean(gradient[is_boundary] > 0.04)]
    distances = ndimage.distance_transform_edt(~is_inside)
    for inner_radius, outer_radius in ((0, 5), (5, 12), (12, MARGIN)):
        ring = channels[(distances > inner_radius) & (distances <= outer_radius)]
        row += list(ring.sum(axis=0) / max(len(ring), 1) - pixels.mean(axis=0))
    is_adjacent = (distances > 0) & (distances <= 8)
    dy, dx = (np.argwhere(is_adjacent) - region.centroid).T
    faces_sun = dx * np.sin(np.radians(SUN_AZIMUTH)) > dy * np.cos(np.radians(SUN_AZIMUTH))
    sunlit_mean, shadow_mean = (
        channels[is_adjacent, 3][selected].sum() / max(selected.sum(), 1)
        for selected in (faces_sun, ~faces_sun)
    )
    return [*row, sunlit_mean - shadow_mean]


def create_house_case(
    interface: Interface, region_count: int, goal: float, growth: int | None = None
) -> Case:
    setup: Setup = partial(prepare_regions_command, write_house_regions, interface)
    return Case(
        "region features",
        interface,
        region_count,
        prepare_region_table if interface == "estimator" else setup,
        {"regionprops and pycocotools": prepare_regionprops},
        goal,
        growth,
        needs_data=True,
        smoke_size=100,
    )


CASES = [
    create_house_case("estimator", 3374, goal=5, growth=10),
    create_house_case("command", 3374, goal=2),
    create_house_case("command", 33_740, goal=5),
    create_house_case("cluster", 33_740, goal=2),
    Case(
        "one 8,000 x 8,000 image",
        "command",
        10_000,
        partial(prepare_regions_command, write_large_image, "command"),
        {},
        smoke_size=100,
    ),
]

"""Image chips: crops around hypotheses, with their contour and that of the matched true region."""

from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.intensity import IntensityScale
from manyfit.inputs.pixels import Pixels
from manyfit.inputs.segmentations import EMPTY_SPANS, Spans
from manyfit.parallel import Executor, MapSpec
from manyfit.regions.dataset import LoadedScene, RegionDataset
from manyfit.regions.masks import RunLengthMasks
from manyfit.regions.matching import RegionSet

CHIP_SIDE = 200  # pixels
_HYPOTHESIS_COLOR, _TRUTH_COLOR, _PADDING_COLOR = (255, 214, 0), (0, 229, 255), (243, 246, 250)


def render_chips(
    dataset: RegionDataset, matches: NDArray, row_indices: Collection[int], executor: Executor
) -> dict[int, Pixels]:
    """Return a chip for each of the table's `row_indices`. None of those regions may be empty."""
    scenes, order = [], []
    for scene, scene_indices in zip(dataset.scenes, dataset.row_indices, strict=True):
        if indices := [index for index in scene_indices if index in row_indices]:
            # `NO_MATCH` is -1, which selects the last element.
            true_spans = [*(scene.truth.spans if scene.truth else []), EMPTY_SPANS]
            hypotheses = RegionSet.from_spans([dataset.hypotheses[i].spans for i in indices])
            truth = RegionSet.from_spans([true_spans[matches[i]] for i in indices])
            scenes.append(replace(scene, hypotheses=hypotheses, truth=truth))
            order += indices
    spec = MapSpec(
        "chip",
        _render_scene_chips,
        dataset.intensity_scale,
        scenes,
        cache_results=True,
        load_item=dataset.load_scene,
    )
    return dict(zip(order, (chip for chips in executor.map(spec) for chip in chips), strict=True))


def _render_scene_chips(scale: IntensityScale, loaded: LoadedScene) -> list[Pixels]:
    scene, image = loaded.scene, loaded.decode_image(scale)
    assert scene.truth is not None
    pairs = zip(scene.hypotheses.spans, scene.truth.spans, strict=True)
    return [_render_chip(image, hypothesis, truth) for hypothesis, truth in pairs]


def _render_chip(image: Pixels, hypothesis: Spans, truth: Spans) -> Pixels:
    """Sample a square 1.5 times as large as the hypothesis, at a cost independent of its area."""
    height, width = image.shape[:2]
    left, top, right, bottom = RunLengthMasks.from_spans([hypothesis], height).boxes[0]
    offsets = np.linspace(-0.75, 0.75, 2 * CHIP_SIDE) * max(right - left, bottom - top, 24)
    x = np.floor((left + right) / 2 + offsets).astype(np.int64)
    y = np.floor((top + bottom) / 2 + offsets).astype(np.int64)[:, None]
    in_image = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    chip = image[y.clip(0, height - 1), x.clip(0, width - 1)]
    chip[~in_image] = _PADDING_COLOR
    for spans, color in (truth, _TRUTH_COLOR), (hypothesis, _HYPOTHESIS_COLOR):
        in_region = np.searchsorted(spans.ravel(), x * height + y, side="right") % 2 == 1
        mask = (in_image & in_region).view(np.uint8)
        contour = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        chip[contour > 0] = color
    resized = cv2.resize(chip, (CHIP_SIDE, CHIP_SIDE), interpolation=cv2.INTER_AREA)
    return np.asarray(resized, np.uint8)

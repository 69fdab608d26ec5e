"""Matching hypotheses with ground-truth regions by intersection over union (IoU)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.segmentations import Spans
from manyfit.regions.masks import RunLengthMasks, compute_intersection_areas, iter_mask_batches

NO_MATCH = -1
MATCH_THRESHOLD = 0.5  # the lowest IoU threshold of the COCO evaluation


@dataclass(frozen=True)
class RegionSet:
    """Regions of one image. Only regions with equal category codes are compared."""

    spans: Sequence[Spans]
    category_codes: NDArray[np.int64]
    is_crowd: NDArray[np.bool_]

    @classmethod
    def from_spans(cls, spans: Sequence[Spans]) -> Self:
        """Return regions of one category, none of which is a crowd."""
        return cls(spans, np.zeros(len(spans), np.int64), np.zeros(len(spans), bool))


def match_regions(
    hypotheses: RegionSet, truth: RegionSet, height: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each hypothesis's highest IoU, and the index of that true region or `NO_MATCH`.

    A crowd annotation covers objects that were not outlined individually, so it has no IoU with
    any of them. As in the COCO evaluation, a hypothesis that matches no object at
    `MATCH_THRESHOLD` and lies at least that much inside a crowd is ignored: its IoU is NaN, and
    its match is the crowd.
    """
    iou, matches = np.zeros(len(hypotheses.spans)), np.full(len(hypotheses.spans), NO_MATCH)
    truth_indices = np.flatnonzero([len(spans) for spans in truth.spans])
    if not len(truth_indices):
        return iou, matches
    true_spans = [truth.spans[index] for index in truth_indices.tolist()]
    true_masks = RunLengthMasks.from_spans(true_spans, height)
    true_codes, is_crowd = truth.category_codes[truth_indices], truth.is_crowd[truth_indices]
    for indices, masks in iter_mask_batches(hypotheses.spans, height):
        is_comparable = hypotheses.category_codes[indices, None] == true_codes
        intersections = compute_intersection_areas(masks, true_masks, is_comparable)
        unions = masks.areas[:, None] + true_masks.areas - intersections
        object_iou = intersections * ~is_crowd / unions
        crowd_coverage = intersections * is_crowd / masks.areas[:, None]
        best_iou = object_iou.max(axis=1)
        is_ignored = (best_iou < MATCH_THRESHOLD) & (crowd_coverage.max(axis=1) >= MATCH_THRESHOLD)
        columns = np.where(is_ignored, crowd_coverage.argmax(axis=1), object_iou.argmax(axis=1))
        iou[indices] = np.where(is_ignored, np.nan, best_iou)
        matches[indices] = np.where(is_ignored | (best_iou > 0), truth_indices[columns], NO_MATCH)
    return iou, matches

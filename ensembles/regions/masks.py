"""The regions of one image as vertical runs of pixels, and their intersections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.segmentations import EMPTY_SPANS, Spans
from manyfit.jit import compile_kernel
from manyfit.parallel import raise_if_cancelled

# The limits of a batch, which bound both memory and the latency of cancellation.
_BATCH_REGION_COUNT, _BATCH_PIXEL_COUNT = 256, 2**25


@dataclass(frozen=True)
class RunLengthMasks:
    """Region i is `runs[offsets[i]:offsets[i + 1]]`, in column-major order."""

    runs: NDArray[np.int64]  # (n_runs, 3): x, top, bottom; bottom is exclusive
    offsets: NDArray[np.int64]  # (n_regions + 1,)

    @classmethod
    def from_spans(cls, regions: Sequence[Spans], height: int) -> Self:
        """Split spans at column boundaries. No region may be empty."""
        starts, stops = np.concatenate([EMPTY_SPANS, *regions]).T
        run_counts = (stops - 1) // height - starts // height + 1
        run_offsets = np.concatenate(([0], run_counts.cumsum()))
        x = np.repeat(starts // height - run_offsets[:-1], run_counts) + np.arange(run_offsets[-1])
        top = np.maximum(starts.repeat(run_counts) - x * height, 0)
        bottom = np.minimum(stops.repeat(run_counts) - x * height, height)
        span_offsets = np.cumsum([0, *map(len, regions)])
        return cls(np.column_stack([x, top, bottom]), run_offsets[span_offsets])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def areas(self) -> NDArray[np.int64]:
        """The pixel count of each region."""
        return np.add.reduceat(self.runs[:, 2] - self.runs[:, 1], self.offsets[:-1])

    @cached_property
    def boxes(self) -> NDArray[np.int64]:
        """Shaped (n_regions, 4): left, top, right, bottom; the last two are exclusive."""
        minima = np.minimum.reduceat(self.runs, self.offsets[:-1])
        maxima = np.maximum.reduceat(self.runs, self.offsets[:-1])
        return np.column_stack([minima[:, 0], minima[:, 1], maxima[:, 0] + 1, maxima[:, 2]])


def iter_mask_batches(
    regions: Sequence[Spans], height: int
) -> Iterator[tuple[NDArray[np.intp], RunLengthMasks]]:
    """Yield the indices and the masks of the non-empty `regions`, in batches."""
    areas = np.array([(spans[:, 1] - spans[:, 0]).sum() for spans in regions], np.int64)
    if not len(nonempty_indices := np.flatnonzero(areas)):
        return
    batch_numbers = np.arange(len(nonempty_indices)) // _BATCH_REGION_COUNT
    batch_numbers += areas[nonempty_indices].cumsum() // _BATCH_PIXEL_COUNT
    for indices in np.split(nonempty_indices, np.flatnonzero(np.diff(batch_numbers)) + 1):
        raise_if_cancelled()
        batch = [regions[index] for index in indices.tolist()]
        yield indices, RunLengthMasks.from_spans(batch, height)


def compute_intersection_areas(
    first: RunLengthMasks, second: RunLengthMasks, is_comparable: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Return the pixel counts shaped (len(first), len(second)); 0 where not `is_comparable`."""
    a, b = first.boxes.T[:, :, None], second.boxes.T
    boxes_overlap = (a[0] < b[2]) & (b[0] < a[2]) & (a[1] < b[3]) & (b[1] < a[3])
    pairs = np.argwhere(boxes_overlap & is_comparable).copy()
    areas = np.zeros((len(first), len(second)), np.int64)
    _intersect_runs(first.runs, first.offsets, second.runs, second.offsets, pairs, areas)
    return areas


@compile_kernel
def _intersect_runs(
    a: NDArray, a_offsets: NDArray, b: NDArray, b_offsets: NDArray, pairs: NDArray, areas: NDArray
) -> None:
    """Set areas[row, column] for each of `pairs`, by merging the two regions' sorted runs."""
    for pair in range(len(pairs)):
        row, column = pairs[pair, 0], pairs[pair, 1]
        i, j = a_offsets[row], b_offsets[column]
        while i < a_offsets[row + 1] and j < b_offsets[column + 1]:
            if a[i, 0] == b[j, 0]:
                areas[row, column] += max(0, min(a[i, 2], b[j, 2]) - max(a[i, 1], b[j, 1]))
            if a[i, 0] < b[j, 0] or (a[i, 0] == b[j, 0] and a[i, 2] < b[j, 2]):
                i += 1
            else:
                j += 1

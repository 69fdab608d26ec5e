"""Converting COCO segmentations to spans, without rasterizing their masks.

*Spans* are shaped (n_spans, 2): the start and stop of each run of a region's pixels, in ascending
order. Pixels are indexed in column-major order, as in COCO's run-length encoding: x * height + y.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import frPyObjects

from manyfit.errors import InputError

Spans = NDArray[np.int64]
EMPTY_SPANS: Spans = np.empty((0, 2), np.int64)
MAX_POLYGON_LENGTH = 2_000_000  # pixels; pycocotools allocates 40 bytes for each

_SYMBOL_VALUES = np.r_[0:16, -16:0, 0:32].astype(np.int64)  # see `_decompress_run_lengths`


def decode_segmentation(segmentation: Any, height: int, width: int) -> Spans:
    """Return the pixels of polygons or of a run-length encoding, exactly as pycocotools does."""
    match segmentation:
        case {"counts": str() | bytes() | list() as counts}:
            if (size := list(segmentation.get("size", [height, width]))) != [height, width]:
                raise InputError(
                    f"its mask has [height, width] {size}, but its image has {[height, width]}"
                )
            return _decode_run_lengths(counts, height * width)
        case [int() | float(), *_]:
            return _decode_polygon(segmentation, height, width)
        case list():
            return _merge_spans([_decode_polygon(part, height, width) for part in segmentation])
    raise InputError('its "segmentation" is neither a list of polygons nor a run-length encoding')


def encode_mask(mask: NDArray) -> Spans:
    """Return the spans of the nonzero pixels of `mask`."""
    columns = np.flatnonzero(mask.any(axis=0))
    if not len(columns):
        return EMPTY_SPANS
    is_inside = mask[:, columns[0] : columns[-1] + 1].ravel(order="F") != 0
    transitions = np.flatnonzero(np.diff(is_inside, prepend=False, append=False))
    return transitions.reshape(-1, 2) + columns[0] * len(mask)


def _decode_polygon(polygon: Any, height: int, width: int) -> Spans:
    coordinates = np.asarray(polygon, np.float64).ravel()
    if len(coordinates) % 2:
        raise InputError("a polygon has an odd number of coordinates")
    if len(coordinates) < 6:
        return EMPTY_SPANS
    length = abs(coordinates[2:] - coordinates[:-2]).sum()
    if not length + abs(coordinates[0]) + abs(coordinates[1]) <= MAX_POLYGON_LENGTH:
        raise InputError(
            f"a polygon has a missing coordinate, or extends over {MAX_POLYGON_LENGTH:,} pixels"
        )
    counts = frPyObjects([coordinates.tolist()], height, width)[0]["counts"]
    return _decode_run_lengths(counts, height * width)


def _decode_run_lengths(counts: str | bytes | list[int], pixel_count: int) -> Spans:
    if not len(counts):
        return EMPTY_SPANS
    if isinstance(counts, list):
        lengths = np.array(counts, np.int64)
    else:
        lengths = _decompress_run_lengths(counts)
    stops = lengths.cumsum()
    if stops[-1] != pixel_count or lengths.min() < 0 or lengths.max() > pixel_count:
        raise InputError(
            f"its run lengths are corrupt or for another size: they cover {stops[-1]:,} pixels, "
            f"and its image has {pixel_count:,}"
        )
    spans = stops[: len(stops) // 2 * 2].reshape(-1, 2)
    return spans if lengths[1::2].all() else spans[lengths[1::2] > 0]


def _decompress_run_lengths(text: str | bytes) -> NDArray[np.int64]:
    """Decode COCO's LEB128 variant. pycocotools only decodes it to a full mask, unvalidated.

    Each symbol holds 5 bits of a value, least significant first. Bit 5 is the continuation flag,
    and the last symbol of a value is signed.
    """
    symbols = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8) - 48
    if symbols.max() > 63 or symbols[-1] > 31:
        raise InputError('its "counts" are not COCO\'s compressed run lengths')
    value_starts = np.concatenate(([0], (symbols[:-1] < 32).nonzero()[0] + 1))
    start_markers = np.zeros(len(symbols), np.int64)
    start_markers[value_starts] = value_starts
    digit_indices = np.arange(len(symbols)) - np.maximum.accumulate(start_markers)
    lengths = np.add.reduceat(_SYMBOL_VALUES[symbols] << 5 * digit_indices, value_starts)
    for deltas in lengths[1::2], lengths[2::2]:  # foreground and background are each delta-encoded
        deltas.cumsum(out=deltas)
    return lengths


def _merge_spans(parts: list[Spans]) -> Spans:
    """Return the union of `parts`."""
    if len(parts) == 1:
        return parts[0]
    starts, stops = np.sort(np.concatenate([EMPTY_SPANS, *parts]), axis=0).T
    if not len(starts):
        return EMPTY_SPANS
    is_gap = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.r_[True, is_gap]], stops[np.r_[is_gap, True]]])

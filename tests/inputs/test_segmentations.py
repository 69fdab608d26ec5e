import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco

from manyfit import InputError
from manyfit.inputs.segmentations import decode_segmentation, encode_mask

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # pycocotools' own
HEIGHT, WIDTH = 37, 45
points = st.tuples(st.floats(-20, 70), st.floats(-20, 70))
polygons = st.lists(points, min_size=3, max_size=7).map(
    lambda vertices: np.ravel(vertices).tolist()
)


def draw_spans(spans, height=HEIGHT, width=WIDTH):
    flat = np.zeros(height * width, int)
    for start, stop in spans:
        flat[start:stop] += 1
    return flat.reshape(width, height).T


@given(st.lists(polygons, min_size=1, max_size=3))
def test_polygons_that_overlap_or_cross_the_border_cover_what_pycocotools_draws(parts):
    expected = coco.decode(coco.merge(coco.frPyObjects(parts, HEIGHT, WIDTH)))
    assert (draw_spans(decode_segmentation(parts, HEIGHT, WIDTH)) == expected).all()


@given(arrays(bool, (HEIGHT, WIDTH)))
def test_masks_and_compressed_run_lengths_give_the_same_pixels(mask):
    encoded = coco.encode(np.asfortranarray(mask))
    encoded["counts"] = encoded["counts"].decode()
    assert (draw_spans(decode_segmentation(encoded, HEIGHT, WIDTH)) == mask).all()
    assert (draw_spans(encode_mask(mask)) == mask).all()


def test_plain_run_lengths_go_down_the_columns_and_may_hold_zeros():
    spans = decode_segmentation({"size": [2, 3], "counts": [0, 1, 2, 0, 0, 2, 1]}, 2, 3)
    assert draw_spans(spans, 2, 3).tolist() == [[1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("nothing", [[], [[]], [[1, 1, 5, 5]], {"counts": [HEIGHT * WIDTH]}])
def test_a_region_without_area_is_empty(nothing):
    assert len(decode_segmentation(nothing, HEIGHT, WIDTH)) == 0


@pytest.mark.parametrize(
    ("segmentation", "words"),
    [
        ({"size": [WIDTH, HEIGHT], "counts": [HEIGHT * WIDTH]}, "its image has"),
        ({"counts": [5, 5]}, "cover 10 pixels"),
        ({"counts": [-5, HEIGHT * WIDTH + 5]}, "corrupt"),
        ({"counts": "not run lengths!"}, "compressed"),
        ([[0, 0, 9, 0, 9, 9, 3]], "odd number"),
        ([[0, 0, 9, float("nan"), 9, 9]], "missing coordinate"),
        ([[0, 0, 1e12, 0, 9, 9]], "extends"),
        ("house", "neither"),
    ],
)
def test_a_corrupt_segmentation_is_rejected(segmentation, words):
    with pytest.raises(InputError, match=words):
        decode_segmentation(segmentation, HEIGHT, WIDTH)

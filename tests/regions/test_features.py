import tracemalloc

import numpy as np
import pytest
from pycocotools import mask as coco
from scipy.stats import entropy
from skimage.draw import disk
from skimage.measure import regionprops

from manyfit import InputError, region_features
from manyfit.regions.features import compute_feature_matrix

NOISE = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)


def make_box(top, bottom, left, right):
    mask = np.zeros(NOISE.shape[:2], bool)
    mask[top:bottom, left:right] = True
    return mask


def compute_row(image, mask, **options):
    return region_features(image, [mask], **options).iloc[0]


def test_a_rectangle_has_its_own_measurements():
    row = compute_row(NOISE, make_box(20, 50, 30, 90))
    sizes = np.expm1(row[["log_area", "log_length", "log_width"]].to_numpy())
    assert sizes == pytest.approx([1800, 60, 30], rel=1e-5)
    assert np.expm1(row.log_perimeter) == pytest.approx(180, rel=0.04)
    assert (row.rectangularity, row.solidity, row.elongation) == pytest.approx((1, 1, 0.5))
    assert row.right_angles > 0.85


def test_a_disc_is_compact_and_has_no_right_angles():
    mask = make_box(0, 0, 0, 0)
    mask[disk((45, 60), 30)] = True
    row = compute_row(NOISE, mask)
    assert np.expm1(row.log_perimeter) == pytest.approx(2 * np.pi * 30, rel=0.03)
    assert row.compactness > 0.95
    assert row.right_angles < 0.15


def test_solidity_is_close_to_scikit_images():
    mask = make_box(10, 70, 10, 30) | make_box(50, 70, 10, 100)
    assert compute_row(NOISE, mask).solidity == pytest.approx(
        regionprops(1 * mask)[0].solidity, abs=0.01
    )


def test_brightness_and_texture_follow_their_formulas():
    mask = make_box(0, 40, 0, 30) | make_box(60, 90, 100, 120)
    convert_to_gray = np.pad(NOISE.mean(axis=2), 1, "edge")
    dy, dx = (slope[1:-1, 1:-1][mask] for slope in np.gradient(convert_to_gray))
    levels, gradient = NOISE.sum(axis=2)[mask] // 3, dx + 1j * dy
    fourth = np.average(np.exp(4j * np.angle(gradient)), weights=abs(gradient))
    red, green, blue = NOISE[mask].mean(axis=0) / 255
    expected = {
        "brightness_mean": levels.mean() / 255,
        "brightness_std": levels.std() / 255,
        "dark_share": np.mean(levels < 64),
        "entropy": entropy(np.bincount(levels), base=2),
        "excess_green": 2 * green - red - blue,
        "colour_std": np.sqrt(NOISE[mask].var(axis=0).mean()) / 255,
        "gradient_mean": abs(gradient).mean() / 255,
        "gradient_right_angles": abs(fourth),
    }
    assert compute_row(NOISE, mask)[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)


def test_an_outline_on_a_step_has_edge_support_and_one_beside_it_has_none():
    roof = make_box(20, 70, 30, 90)
    on, inside = region_features(
        roof * np.uint8(204), [roof, make_box(30, 60, 40, 80)]
    ).itertuples()
    assert (on.edge_support, on.near_contrast, on.near_brightness) == pytest.approx((1, 0.8, -0.8))
    assert (inside.edge_support, inside.near_contrast, inside.near_alike_share) == (0, 0, 1)


@pytest.mark.parametrize(
    ("azimuth", "shade"),
    [
        (0, (60, 70, 40, 70)),
        (90, (30, 60, 30, 40)),
        (180, (20, 30, 40, 70)),
        (270, (30, 60, 70, 80)),
    ],
)
def test_the_shadow_lies_opposite_the_sun_which_turns_clockwise_from_the_top(azimuth, shade):
    image, roof = np.where(make_box(*shade), 0, 1.0), make_box(30, 60, 40, 70)
    assert compute_row(image, roof, sun_azimuth=azimuth).shadow > 0.7
    assert compute_row(image, roof, sun_azimuth=azimuth + 180).shadow < -0.7
    assert abs(compute_row(image, roof, sun_azimuth=azimuth + 90).shadow) < 0.1


def test_the_sun_adds_only_shadow_columns_and_the_truth_only_iou():
    masks = [make_box(5, 30, 5, 30), make_box(20, 60, 20, 50)]
    plain = region_features(NOISE, masks)
    full = region_features(NOISE, masks, truth=masks[:1], sun_azimuth=10)
    assert full[plain.columns].equals(plain)
    assert {name.split("_")[0] for name in full.columns.difference(plain.columns)} == {
        "shadow",
        "iou",
    }
    assert not plain.columns.str.contains("shadow").any()


def test_a_region_is_identical_alone_and_among_hundreds():
    masks = [
        make_box(index % 50, index % 50 + 30, index % 70, index % 70 + 20) for index in range(300)
    ]
    together = region_features(NOISE, masks, sun_azimuth=33)
    assert np.allclose(
        together.iloc[280], compute_row(NOISE, masks[280], sun_azimuth=33), atol=1e-6
    )


@pytest.mark.filterwarnings("error")
def test_odd_regions_have_finite_features_and_an_empty_one_only_zeros():
    masks = [
        make_box(0, 0, 0, 0),
        make_box(0, 1, 0, 1),
        make_box(89, 90, 0, 120),
        make_box(0, 90, 0, 120),
    ]
    table = region_features(NOISE, [*masks, NOISE[..., 0] > 127], truth=masks, sun_azimuth=0)
    assert np.isfinite(table.to_numpy()).all()
    assert not table.iloc[0].any()
    assert table.iou[:4].tolist() == [0, 1, 1, 1]
    assert table.border_share[3] == 1


def test_iou_agrees_with_pycocotools():
    random = np.random.default_rng(1)
    polygons = [[random.uniform(-10, 130, 10).tolist()] for _ in range(40)]
    encoded = [coco.frPyObjects(polygon, 90, 120)[0] for polygon in polygons]
    expected = coco.iou(encoded[:30], encoded[30:], [0] * 10).max(axis=1)
    assert (
        region_features(NOISE, polygons[:30], truth=encoded[30:]).iou.tolist() == expected.tolist()
    )


def test_grey_float_and_16_bit_images_give_equal_features():
    convert_to_gray, mask = NOISE[..., 0], make_box(5, 30, 5, 30)
    expected = compute_row(np.dstack([convert_to_gray] * 4), mask)
    for image in (
        convert_to_gray,
        convert_to_gray / 255,
        convert_to_gray.astype(np.uint16) * 257,
        convert_to_gray.astype(int),
    ):
        assert compute_row(image, mask).equals(expected)


@pytest.mark.parametrize(
    ("image", "masks", "words"),
    [
        (NOISE, [np.ones((120, 90))], r"masks\[0\]: its shape"),
        (NOISE, make_box(0, 5, 0, 5), r"pass \[mask\]"),
        (NOISE.transpose(2, 0, 1), [], "channels last"),
    ],
)
def test_arrays_that_do_not_fit_are_rejected(image, masks, words):
    with pytest.raises(InputError, match=words):
        region_features(image, masks)


def test_a_small_region_of_a_huge_image_takes_little_memory():
    image, spans = np.zeros((8000, 8000, 3), np.uint8), np.array([[8000 * 7000, 8000 * 7000 + 50]])
    compute_feature_matrix(NOISE, [spans % 100], 0)
    tracemalloc.start()
    values = compute_feature_matrix(image, [spans], 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.expm1(values[0, 0]) == pytest.approx(50)
    assert peak < 2**20

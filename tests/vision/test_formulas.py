"""The compiled kernels of the descriptors, against their formulas in NumPy."""

from itertools import product

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from skimage import data

from manyfit.vision import Shape180, Shape360
from manyfit.vision.blur import compute_blur_features
from manyfit.vision.distances import CosineDistance, MatchingDistance
from manyfit.vision.fisher import FisherMixture
from manyfit.vision.gradients import (
    PolarField,
    compute_orientation_histograms,
    compute_polar_gradient,
)
from manyfit.vision.matrices import pad_columns
from manyfit.vision.planes import convert_to_gray, convert_to_opponent, resize_plane
from manyfit.vision.surf_points import (
    compute_orientations,
    compute_surf_descriptors,
    compute_upright_grid_descriptors,
    detect_interest_points,
)
from manyfit.vision.texture import compute_ridge_fields, compute_self_similarity
from manyfit.vision.vocabulary import Codebook
from manyfit.vision.windows import LocalFeatures, WindowFeatures


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_triangle_weights(distances):
    return np.maximum(0, 1 - np.abs(distances))


def compute_expected_histograms(magnitude, turns, shape, bin_count):
    rows, columns = (
        compute_triangle_weights(
            (np.arange(length) + 0.5) * count / length - 0.5 - np.arange(count)[:, None]
        )
        for length, count in zip(magnitude.shape, shape, strict=True)
    )
    offsets = bin_count * turns - np.arange(bin_count)[:, None, None]
    directions = compute_triangle_weights(offsets) + compute_triangle_weights(offsets - bin_count)
    return rows @ (directions * magnitude) @ columns.T


def compute_expected_gradient(plane):
    padded = np.pad(plane.astype(float), 1, "edge")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    return np.hypot(dx, dy), np.arctan2(dy, dx) / (2 * np.pi) % 1


def convert_to_complex(field):
    return (field.magnitude * np.exp(2j * np.pi * field.direction))[:, : field.width]


def test_gray_is_the_8_bit_luma_of_opencv(rng):
    pixels = rng.integers(0, 256, (91, 111, 3), np.uint8)
    expected = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) * np.float32(1 / 255)
    np.testing.assert_array_equal(convert_to_gray(pixels), expected)


def test_opponent_channels_are_linear_in_rgb(rng):
    pixels = rng.integers(0, 256, (9, 74, 3), np.uint8)[:, ::2]
    matrix = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [0.5, 0.5, -1]]) / 255
    expected = np.einsum("ck,yxk->cyx", matrix, pixels)
    np.testing.assert_allclose(convert_to_opponent(pixels), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((150, 201), (67, 83)), ((50, 70), (37, 51)), ((5, 9), (128, 128)), ((2, 320), (47, 24))],
)
def test_resizing_equals_opencv_blur_and_interpolation(rng, shape, size):
    plane = blurred = rng.random(shape, np.float32)
    y_factor, x_factor = np.divide(shape, size)
    if max(y_factor, x_factor) > 1.5:
        blurred = cv2.GaussianBlur(plane, (0, 0), sigmaX=0.4 * x_factor, sigmaY=0.4 * y_factor)
    np.testing.assert_allclose(
        resize_plane(plane, *size), cv2.resize(blurred, size[::-1]), atol=2e-5
    )


def test_resizing_keeps_a_uniform_plane_exactly_uniform():
    plane = np.full((231, 300), 200 / 255, np.float32)
    np.testing.assert_array_equal(resize_plane(plane, 123, 160), plane[:123, :160])


def test_gradient_is_the_central_difference_with_opencv_angles(rng):
    plane = rng.random((21, 37), np.float32)
    padded = np.pad(plane, 1, "edge")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    magnitude, angle = cv2.cartToPolar(dx, dy)
    actual = convert_to_complex(compute_polar_gradient(plane))
    np.testing.assert_allclose(actual, dx + 1j * dy, atol=3e-4)
    np.testing.assert_allclose(actual, magnitude * np.exp(1j * angle), atol=1e-5)


@pytest.mark.parametrize(("shape", "bin_count"), [((4, 5), 8), ((1, 1), 1), ((32, 40), 2)])
def test_histograms_interpolate_linearly_between_cells_and_directions(rng, shape, bin_count):
    magnitude, turns = rng.random((2, 21, 32), np.float32)
    expected = compute_expected_histograms(magnitude[:, :30], turns[:, :30], shape, bin_count)
    actual = compute_orientation_histograms(PolarField(magnitude, turns, 30), shape, bin_count)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(("descriptor", "period"), [(Shape360(), 1), (Shape180(levels=3), 0.5)])
def test_phog_is_a_pyramid_of_contrast_normalized_histograms(rng, descriptor, period):
    image, finest = rng.integers(0, 256, (128, 128), np.uint8), 2 ** (descriptor.levels - 1)
    magnitude, turns = compute_expected_gradient(image / 255)
    cells = compute_expected_histograms(
        magnitude, turns / period % 1, (finest, finest), descriptor.bins
    ).transpose(1, 2, 0)
    levels = []
    for side in 2 ** np.arange(descriptor.levels):
        merged = cells.reshape(side, finest // side, side, finest // side, -1).sum(axis=(1, 3))
        contrast = merged.sum(axis=2, keepdims=True)
        merged /= contrast + 0.3 * contrast.mean()
        levels.append(side * merged.ravel() / merged.sum())
    expected = np.concatenate(levels) / (2 * finest - 1)
    np.testing.assert_allclose(descriptor.transform([image])[0], expected, rtol=2e-3)


def test_ridge_strengths_are_the_hessian_eigenvalues(rng):
    plane = rng.random((25, 37), np.float32)
    smooth = cv2.GaussianBlur(plane, (7, 7), 1)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *orders, scale=0.25) for orders in ((2, 0), (0, 2), (1, 1)))
    low, high = np.linalg.eigvalsh(np.array([[xx, xy], [xy, yy]]).T).T
    doubled_direction = np.exp(1j * np.arctan2(2 * xy, xx - yy))
    for field, eigenvalue in zip(compute_ridge_fields(plane), (high, -low), strict=True):
        expected = 2 * np.maximum(eigenvalue, 0) * doubled_direction
        np.testing.assert_allclose(convert_to_complex(field), expected, atol=1e-4)


def test_self_similarity_decays_with_the_mean_difference_under_each_shift(rng):
    plane, differences = rng.random((26, 39), np.float32), []
    padded = np.pad(plane, 3, "edge")
    for shift in np.array([(0, 2), (2, 2), (2, 0), (2, -2), (1, 3), (3, 1), (3, -1), (1, -3)]):
        shifted = (np.roll(padded, sign * shift, (0, 1))[3:-3, 3:-3] for sign in (1, -1))
        difference = sum(np.abs(other - plane) for other in shifted)
        differences.append(cv2.resize(cv2.blur(difference, (4, 4)), (9, 6)))
    expected = np.exp(-2 * np.array(differences) / (np.mean(differences, axis=0) + 0.02))
    np.testing.assert_allclose(compute_self_similarity(plane), expected, atol=1e-5)


def test_geometric_blur_samples_rings_around_the_strongest_edge_of_a_cell(rng):
    image = rng.integers(0, 256, (160, 160), np.uint8)
    edges = compute_expected_histograms(*compute_expected_gradient(image / 255), (40, 40), 12)
    y, x = np.add(divmod(edges.sum(axis=0)[:5, 35:].argmax(), 5), (9, 35 + 9))
    padded, samples = np.pad(edges.transpose(1, 2, 0), [(9, 9), (9, 9), (0, 0)]), []
    for radius, count in ((0, 1), (2, 6), (4.5, 10), (8, 12)):
        blurred = cv2.GaussianBlur(padded.astype(np.float32, "C"), (0, 0), 0.5 + radius / 4)
        ring = np.round(radius * np.exp(2j * np.pi * np.arange(count) / count))
        samples.append(blurred[y + ring.imag.astype(int), x + ring.real.astype(int)])
    roots = np.sqrt(np.concatenate(samples).ravel())
    actual = compute_blur_features(np.dstack([image] * 3), grid=8)[7]
    np.testing.assert_allclose(actual, roots / np.sqrt(roots @ roots + 2), atol=1e-4)


def test_windows_are_normalized_blocks_of_cells(rng):
    planes, axes = rng.random((3, 6, 9), np.float32), rng.normal(size=(48, 70))
    cells = np.pad(planes.transpose(1, 2, 0), [(1, 1), (1, 1), (0, 0)])
    corners = np.array(list(product(range(5), range(8))))
    blocks = [cells[y : y + 4, x : x + 4].ravel() for y, x in corners]
    expected = np.array([block / np.sqrt(block @ block + 0.5) for block in blocks])
    windows = WindowFeatures.from_planes(planes, epsilon=0.5)
    np.testing.assert_allclose(windows.values, expected, atol=1e-6)
    np.testing.assert_allclose(windows.positions, (corners + 0.5) / (5, 8), atol=1e-6)
    projected = windows.project_on(pad_columns(axes))
    np.testing.assert_allclose(projected[:, :70], expected @ axes, atol=1e-5)


@pytest.mark.parametrize("word_count", [1, 20, 200])
def test_each_point_is_assigned_the_first_of_its_nearest_centers(rng, word_count):
    # Small integers give many exact ties.
    points, centers = (rng.integers(-2, 3, (count, 3)) for count in (101, word_count))
    actual = Codebook(np.float32(centers)).assign_words(np.float32(points))
    np.testing.assert_array_equal(actual, cdist(points, centers).argmin(axis=1))


def test_a_fisher_vector_holds_each_words_normalized_moments(rng):
    values, positions = rng.normal(size=(500, 3)), rng.random((500, 2))
    centers, deviations = rng.normal(0.4, 0.3, (4, 5)), 0.5 + rng.random((4, 5))
    points = np.hstack([values, positions])
    words = cdist(points, centers).argmin(axis=1)
    u = (points - centers[words]) / deviations[words]
    central = (np.abs(positions - 0.5) < 0.25).all(axis=1)  # the fifth of the nine regions
    moments = np.hstack([u, (u**2 - 1) / 2**0.5])
    sums = np.array([moments[central & (words == word)].sum(axis=0) for word in range(4)])
    roots = np.sign(sums) * np.sqrt(np.abs(sums))
    roots /= np.sqrt(np.linalg.norm(roots, axis=1, keepdims=True))

    f32 = np.float32
    mixture = FisherMixture(np.eye(3, dtype=f32), Codebook(f32(centers)), f32(deviations))
    actual = mixture.encode_features([LocalFeatures(f32(values), f32(positions))]).reshape(
        9, 4, 10
    )[4]
    np.testing.assert_allclose(actual, 24 * roots / np.sqrt(np.mean(roots**2)), atol=0.51)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize(("row_count", "length"), [(5, 41_472), (400, 131)])
def test_cosine_distance_equals_scipy(rng, dtype, row_count, length):
    rows = rng.integers(-127, 128, (row_count, length)).astype(dtype)
    expected = cdist(rows[1:].astype(float), rows.astype(float), "cosine")
    actual = CosineDistance(True).compute_pairwise(rows[1:], rows)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("radius", "distortion"), [(6, 0), (1.5, 0.2)])
def test_point_sets_cost_the_mean_of_the_best_matches(rng, radius, distortion):
    A, B = rng.normal(size=(2, 67, 9, 4)).astype(np.float32)
    cells = list(product(range(3), repeat=2))
    moves = cdist(cells, cells)
    actual = MatchingDistance(3, radius, distortion).compute_pairwise(
        A.reshape(67, -1), B.reshape(67, -1)
    )
    for a, b in product([0, 17, 63, 66], repeat=2):
        costs = np.sqrt(cdist(A[a], B[b]) ** 2 + distortion * moves**2)
        costs[moves > radius] = np.inf
        assert actual[a, b] == pytest.approx((costs.min(0) + costs.min(1)).mean() / 2, abs=1e-4)


def test_surf_finds_blobs_at_their_position_and_in_proportion_to_their_size():
    y, x = np.mgrid[:160, :160]
    blobs = (np.exp(-((y - 70) ** 2 + (x - 90) ** 2) / (2 * size**2)) for size in (4, 8))
    small, large = (detect_interest_points(blob.astype(np.float32))[0] for blob in blobs)
    assert [*small[:2], *large[:2]] == pytest.approx([70, 90] * 2, abs=1)
    assert large[2] / small[2] == pytest.approx(2, abs=0.3)


def test_upright_surf_on_a_grid_equals_surf_at_each_point(rng):
    plane = rng.random((33, 48), np.float32)
    rows, columns = np.arange(5, 31, 5), np.arange(5, 46, 5)
    points = np.array([(y, x, 1.2) for x in columns for y in rows])
    expected = compute_surf_descriptors(plane, points, np.zeros(len(points)))
    actual = compute_upright_grid_descriptors(plane, rows, columns, 1.2)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_surf_descriptor_is_rotation_invariant():
    plane = (data.camera()[100:229, 200:329] / 255).astype(np.float32)
    points, turned = detect_interest_points(plane)[:10], np.ascontiguousarray(np.rot90(plane))
    moved = np.column_stack([128 - points[:, 1], points[:, 0], points[:, 2]])
    before, after = compute_orientations(plane, points), compute_orientations(turned, moved)
    assert np.degrees(before - after) % 360 == pytest.approx(90, abs=2)
    gaps = cdist(
        compute_surf_descriptors(plane, points, before),
        compute_surf_descriptors(turned, moved, after),
        "cosine",
    )
    assert gaps.diagonal().max() < 0.02 < gaps.mean() / 5

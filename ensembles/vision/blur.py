"""Geometric blur (Berg and Malik), compared as point sets as in Zhang et al.'s SVM-KNN.

They sample hundreds of edge points. Here each grid cell contributes its strongest edge, and
the features are whitened to a few components, so that matching is a few small matrix products.
"""

from collections.abc import Sequence
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.pixels import Pixels
from manyfit.jit import compile_kernel
from manyfit.simd.memory import allocate_aligned, get_pointer
from manyfit.simd.vectors import LANE_COUNT, store_vector
from manyfit.vision.descriptor import ImageDescriptor, check_positive_integers
from manyfit.vision.distances import QUANTIZATION_SCALE, MatchingDistance
from manyfit.vision.filters import (
    STRIP_WIDTH,
    AxisFilter,
    allocate_source,
    filter_row,
    filter_vectors,
    make_gaussian_smoothing,
    make_resizing_filter,
)
from manyfit.vision.gradients import compute_orientation_histograms, compute_polar_gradient
from manyfit.vision.planes import Plane, convert_to_gray, get_antialiasing_sigmas
from manyfit.vision.vocabulary import compute_whitening_axes

_SIDE = 160  # pixels
_MAP_SIDE = 40  # the side of the edge maps, whose cells are the unit of _RINGS and _MARGIN
_DIRECTION_COUNT = 12
_RINGS = ((0, 1), (2, 6), (4.5, 10), (8, 12))  # radius, samples
_MARGIN = 9
_RING_OFFSETS = [  # (y, x) of the samples on each ring
    np.rint(radius * np.array([np.sin(angles), np.cos(angles)])).astype(int)
    for radius, count in _RINGS
    for angles in [2 * np.pi * np.arange(count) / count]
]


class GeometricBlur(ImageDescriptor):
    """Geometric blur at edge points, compared as point sets [1]_.

    The blur grows with the distance from the point. Any point may match any other.

    Parameters
    ----------
    grid : int, default=8
        There are grid x grid points. The cost of matching is O(grid^4).
    n_components : int, default=46
        The number of principal components of each point's feature.
    random_state : int or None, default=0
        Unused: fitting is deterministic.
    n_jobs : int, optional
        The number of threads. By default, all cores are used.

    Attributes
    ----------
    mean_ : ndarray of shape (348,)
    axes_ : ndarray of shape (348, n_components)
        The whitening transform of the point features.
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits.

    References
    ----------
    .. [1] H. Zhang, A. Berg, M. Maire and J. Malik, "SVM-KNN: Discriminative Nearest Neighbor
       Classification for Visual Category Recognition", CVPR, 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import GeometricBlur
    >>> GeometricBlur().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 2944)
    """

    has_vocabulary: ClassVar[bool] = True

    def __init__(
        self,
        grid: int = 8,
        n_components: int = 46,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.grid = grid
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def distance(self) -> MatchingDistance:
        return MatchingDistance(self.grid, radius=2 * self.grid, distortion=0)

    def fit_pixels(self, sample: Sequence[Pixels], random_state: np.random.RandomState) -> None:
        check_positive_integers(self, "grid", "n_components")
        # A denser grid and horizontal flips give enough features from a few images.
        images = [np.ascontiguousarray(pixels[:, ::step]) for pixels in sample for step in (1, -1)]
        features = np.concatenate(
            [compute_blur_features(pixels, _MAP_SIDE // 2) for pixels in images]
        )
        self.mean_ = features.mean(axis=0)
        self.axes_ = compute_whitening_axes(features, self.n_components)

    def extract_features(self, pixels: Pixels) -> NDArray[np.int8]:
        points = _normalize_rows(
            (compute_blur_features(pixels, self.grid) - self.mean_) @ self.axes_, 0.1
        )
        return np.rint(points * QUANTIZATION_SCALE).astype(np.int8).ravel()

    def dequantize_features(self, row: NDArray) -> NDArray[np.float32]:
        return row / np.float32(QUANTIZATION_SCALE)


class GeometricBlurDistortion(GeometricBlur):
    """Geometric blur with a penalty on the displacement of a match [1]_, of at most two cells.

    Parameters
    ----------
    grid : int, default=8
        There are grid x grid points. The cost of matching is O(grid^4).
    n_components : int, default=46
        The number of principal components of each point's feature.
    random_state : int or None, default=0
        Unused: fitting is deterministic.
    n_jobs : int, optional
        The number of threads. By default, all cores are used.

    Attributes
    ----------
    mean_ : ndarray of shape (348,)
    axes_ : ndarray of shape (348, n_components)
        The whitening transform of the point features.
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits.

    References
    ----------
    .. [1] H. Zhang, A. Berg, M. Maire and J. Malik, "SVM-KNN: Discriminative Nearest Neighbor
       Classification for Visual Category Recognition", CVPR, 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import GeometricBlurDistortion
    >>> GeometricBlurDistortion().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 2944)
    """

    @property
    def distance(self) -> MatchingDistance:
        return MatchingDistance(self.grid, radius=2, distortion=0.03)


def compute_blur_features(pixels: Pixels, grid: int) -> NDArray[np.float32]:
    """Return the feature of the strongest edge in each of grid x grid cells, in row-major order."""
    step = max(1, round(_MAP_SIDE / grid))
    side = grid * step
    gradient = compute_polar_gradient(_resize_with_opencv(convert_to_gray(pixels)))
    edges = compute_orientation_histograms(gradient, (side, side), _DIRECTION_COUNT)
    by_cell = edges.sum(axis=0).reshape(grid, step, grid, step).swapaxes(1, 2).reshape(grid**2, -1)
    corners = np.indices((grid, grid)).reshape(2, -1) * step + _MARGIN
    y, x = (corners + np.divmod(by_cell.argmax(axis=1), step))[..., None]
    length = side + 2 * _MARGIN
    source = allocate_aligned(length**2 * LANE_COUNT + STRIP_WIDTH)  # one vector for each cell
    cells = source[:-STRIP_WIDTH].reshape(length, length, LANE_COUNT)
    cells[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN, :_DIRECTION_COUNT] = edges.transpose(1, 2, 0)
    samples = []
    for (radius, _), (dy, dx) in zip(_RINGS, _RING_OFFSETS, strict=True):
        blur = make_resizing_filter(length, length, make_gaussian_smoothing(0.5 + radius / 4))
        samples.append(_sample_blurred(source, blur, y + dy, x + dx)[..., :_DIRECTION_COUNT])
    features = np.concatenate(samples, axis=1).reshape(grid**2, -1)
    return _normalize_rows(np.sqrt(np.maximum(features, 0)), 2)


@compile_kernel
def _sample_blurred(source: NDArray, blur: AxisFilter, y: NDArray, x: NDArray) -> NDArray:
    """Return the blurred square map of vectors `source` at the cells (y, x).

    The horizontal pass is computed at those cells alone.
    """
    length = len(blur.indices)
    stride = length * LANE_COUNT
    rows = allocate_source(length * stride)
    for row in range(length):
        filter_row(source, stride, blur, row, get_pointer(rows, row * stride))
    samples = np.empty((*y.shape, LANE_COUNT), np.float32)
    for index, position in enumerate(np.ndindex(y.shape)):
        vector = filter_vectors(get_pointer(rows, y[position] * stride), blur, x[position])
        store_vector(samples, index * LANE_COUNT, vector)
    return samples


def _resize_with_opencv(plane: Plane) -> Plane:
    """`resize_plane`, but with the rounding errors that stored models were fitted with.

    In a nearly uniform cell, they decide which edge is the strongest.
    """
    if sigmas := get_antialiasing_sigmas(plane, _SIDE, _SIDE):
        plane = np.asarray(cv2.GaussianBlur(plane, (0, 0), sigmaX=sigmas[1], sigmaY=sigmas[0]))
    return np.asarray(cv2.resize(plane, (_SIDE, _SIDE), interpolation=cv2.INTER_LINEAR))


def _normalize_rows(rows: NDArray, epsilon: float) -> NDArray[np.float32]:
    """Return v / sqrt(|v|^2 + epsilon) for each row v, which does not amplify weak rows."""
    return rows / np.sqrt(np.vecdot(rows, rows) + epsilon)[:, None]

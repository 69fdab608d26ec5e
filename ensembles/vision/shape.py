"""The pyramid histogram of oriented gradients (PHOG).

Unlike in Bosch et al., all gradients count, not only Canny edges,
and each cell is contrast-normalized.
"""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.pixels import Pixels
from manyfit.jit import compile_kernel
from manyfit.multiview.pairwise import Metric
from manyfit.vision.descriptor import ImageDescriptor, check_positive_integers
from manyfit.vision.gradients import (
    compute_orientation_histograms,
    compute_polar_gradient,
    fold_directions,
)
from manyfit.vision.planes import convert_to_gray, resize_plane

_SIDE = 128  # pixels


class Shape360(ImageDescriptor):
    """Pyramid histogram of gradient orientations [1]_ over 360 degrees. It sums to 1.

    Parameters
    ----------
    bins : int, default=20
        The number of orientation bins.
    levels : int, default=4
        The number of pyramid levels, with 1, 2, 4, ... cells on a side.
    n_jobs : int, optional
        The number of threads. By default, all cores are used.

    Attributes
    ----------
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits.

    References
    ----------
    .. [1] A. Bosch, A. Zisserman and X. Munoz, "Representing Shape with a Spatial Pyramid
       Kernel", CIVR, 2007.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import Shape360
    >>> Shape360().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 1700)
    """

    directed: ClassVar[bool] = True

    def __init__(self, bins: int = 20, levels: int = 4, n_jobs: int | None = None) -> None:
        self.bins = bins
        self.levels = levels
        self.n_jobs = n_jobs

    @property
    def distance(self) -> Metric:
        return Metric("chi2")

    def extract_features(self, pixels: Pixels) -> NDArray[np.float32]:
        check_positive_integers(self, "bins", "levels")
        gradient = compute_polar_gradient(resize_plane(convert_to_gray(pixels), _SIDE, _SIDE))
        gradient = gradient if self.directed else fold_directions(gradient)
        finest = 2 ** (self.levels - 1)
        cells = compute_orientation_histograms(gradient, (finest, finest), self.bins)
        histogram = np.empty(((4**self.levels - 1) // 3, self.bins), np.float32)
        _build_pyramid(cells, self.levels, histogram)
        return histogram.ravel()


class Shape180(Shape360):
    """Pyramid histogram of gradient orientations [1]_ over 180 degrees, invariant to inversion.

    Parameters
    ----------
    bins : int, default=12
        The number of orientation bins.
    levels : int, default=4
        The number of pyramid levels, with 1, 2, 4, ... cells on a side.
    n_jobs : int, optional
        The number of threads. By default, all cores are used.

    Attributes
    ----------
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits.

    References
    ----------
    .. [1] A. Bosch, A. Zisserman and X. Munoz, "Representing Shape with a Spatial Pyramid
       Kernel", CIVR, 2007.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import Shape180
    >>> Shape180().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 1020)
    """

    directed: ClassVar[bool] = False

    def __init__(self, bins: int = 12, levels: int = 4, n_jobs: int | None = None) -> None:
        super().__init__(bins, levels, n_jobs)


@compile_kernel
def _build_pyramid(cells: NDArray, level_count: int, histogram: NDArray) -> None:
    """Merge `cells` (bins, side, side) into one row of `histogram` for each cell of each level.

    Each cell is divided by its contrast plus 0.3 of its level's mean contrast. The weight of a
    level is proportional to its number of cells on a side.
    """
    bin_count, finest = cells.shape[:2]
    for level in range(level_count):
        side, shift, start = 1 << level, level_count - 1 - level, ((1 << 2 * level) - 1) // 3
        merged = np.zeros((side * side, bin_count))
        for bin_index, row, column in np.ndindex(cells.shape):
            cell = (row >> shift) * side + (column >> shift)
            merged[cell, bin_index] += cells[bin_index, row, column]
        offset = 0.3 * merged.sum() / len(merged) + 1e-3
        for cell in range(len(merged)):
            contrast = merged[cell].sum() + offset
            for bin_index in range(bin_count):
                merged[cell, bin_index] = (merged[cell, bin_index] + 1e-6) / contrast
        scale = side / (2 * finest - 1) / merged.sum()
        for cell, bin_index in np.ndindex(merged.shape):
            histogram[start + cell, bin_index] = merged[cell, bin_index] * scale

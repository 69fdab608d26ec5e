"""Dense SIFT (Lowe, 2004), as RootSIFT (Arandjelovic and Zisserman, 2012).

Neighboring descriptors share their cells, so each cell is pooled once. To allow that, the Gaussian
weighting of the window is omitted, and the square root replaces clipping at 0.2.
"""

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.vision.gradients import (
    PolarField,
    compute_orientation_histograms,
    compute_polar_gradient,
)
from manyfit.vision.planes import Plane
from manyfit.vision.windows import WINDOW_SIDE, LocalFeatures, WindowFeatures

CELL_SIDE = 4  # pixels
_LOW_CONTRAST = 0.025  # a window with this mean gradient is normalized to a length of 0.7


def dense_sift(plane: NDArray, cell: int = CELL_SIDE) -> LocalFeatures:
    """Compute upright RootSIFT descriptors (4 x 4 cells, 8 orientations) on a regular grid.

    Parameters
    ----------
    plane : array of shape (height, width)
        Brightness: floats from 0 to 1, or 8-bit integers.
    cell : int
        The side of a cell, which is also the step of the grid, in pixels.

    Returns
    -------
    LocalFeatures
        `values` of shape (n_points, 128), and `positions` of shape (n_points, 2).

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit.vision import dense_sift
    >>> dense_sift(np.eye(40), cell=4).values.shape
    (81, 128)
    """
    if plane.ndim != 2 or not 0 < 2 * cell <= min(plane.shape) or not np.isfinite(plane).all():
        raise InputError(
            f"dense SIFT needs a grayscale image of finite values and at least 2 x 2 cells, "
            f"not an array shaped {plane.shape} with cells of {cell} pixels"
        )
    white = 255 if plane.dtype == np.uint8 else 1
    plane = np.divide(plane, white, dtype=np.float32, order="C")
    cells = compute_root_histograms(compute_polar_gradient(plane), cell=cell)
    windows = extract_sift_windows(cells, cell)
    return LocalFeatures(windows.values, windows.positions)


def compute_root_histograms(field: PolarField, bins: int = 8, cell: int = CELL_SIDE) -> Plane:
    """Return the square roots of orientation histograms, in cells of about `cell` pixels."""
    shape = len(field.magnitude) // cell, field.width // cell
    cells = compute_orientation_histograms(field, shape, bins)
    return np.sqrt(cells, out=cells)


def extract_sift_windows(cells: Plane, cell: int = CELL_SIDE) -> WindowFeatures:
    """Apply SIFT's spatial layout and normalization to a grid of square-rooted histograms."""
    return WindowFeatures.from_planes(cells, _LOW_CONTRAST * (WINDOW_SIDE * cell) ** 2)

"""SURF as a descriptor of a whole image."""

from collections.abc import Iterator, Sequence

import numpy as np

from manyfit.inputs.pixels import Pixels
from manyfit.vision.fisher import FisherDescriptor
from manyfit.vision.planes import convert_to_gray, iter_pyramid
from manyfit.vision.surf_points import (
    compute_orientations,
    compute_surf_descriptors,
    compute_upright_grid_descriptors,
    detect_interest_points,
)
from manyfit.vision.windows import LocalFeatures

_GRID_STEP, _GRID_SCALE = 5, 1.2  # pixels
_NORM_EPSILON = 0.1  # avoids amplifying the noise of flat areas


class Surf(FisherDescriptor):
    """Fisher vector of SURF descriptors [1]_. OpenCV treats SURF as patented: see docs/images.md.

    Parameters
    ----------
    sizes : sequence of int, default=(140, 100, 70)
        The scales. At each, the image is resized to about size x size pixels.
    n_components : int, default=30
        The number of principal components of each local feature.
    n_words : int, default=32
        The number of Gaussians. There are 18 * n_words * (n_components + 2) features.
    dense : bool, default=True
        Sample a grid instead of detecting interest points. A grid is much more accurate.
    upright : bool, default=True
        Skip orientation assignment (U-SURF).
    random_state : int or None, default=0
        The seed for learning the vocabulary.
    n_jobs : int, optional
        The number of threads. By default, all cores are used.

    Attributes
    ----------
    mixture_ : FisherMixture
        The projection and the Gaussians.
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits.

    References
    ----------
    .. [1] H. Bay, A. Ess, T. Tuytelaars and L. Van Gool, "Speeded-Up Robust Features (SURF)",
       CVIU, 2008.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import Surf
    >>> Surf().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 18432)
    """

    def __init__(
        self,
        sizes: Sequence[int] = (140, 100, 70),
        n_components: int = 30,
        n_words: int = 32,
        dense: bool = True,
        upright: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(sizes, n_components, n_words, random_state, n_jobs)
        self.dense = dense
        self.upright = upright

    def iter_local_features(self, pixels: Pixels) -> Iterator[LocalFeatures]:
        for plane in iter_pyramid(convert_to_gray(pixels), self.sizes):
            rows, columns = (np.arange(_GRID_STEP, size - 2, _GRID_STEP) for size in plane.shape)
            points = np.empty((0, 3)) if self.dense else detect_interest_points(plane)
            if is_grid := not len(points):  # a blank image needs features too
                points = np.stack(np.meshgrid(rows, columns, [_GRID_SCALE]), axis=-1).reshape(-1, 3)
            if is_grid and self.upright:
                values = compute_upright_grid_descriptors(plane, rows, columns, _GRID_SCALE)
            else:
                angles = (
                    np.zeros(len(points)) if self.upright else compute_orientations(plane, points)
                )
                values = compute_surf_descriptors(plane, points, angles)
            values = np.copysign(np.sqrt(np.abs(values)), values)  # as for SIFT
            values /= np.sqrt(np.vecdot(values, values) + _NORM_EPSILON)[:, None]
            yield LocalFeatures(values, (points[:, :2] / plane.shape).astype(np.float32))

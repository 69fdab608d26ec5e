"""Appearance descriptors: Fisher vectors of four kinds of dense local feature."""

from collections.abc import Iterator, Sequence

import numpy as np

from manyfit.inputs.pixels import Pixels
from manyfit.vision.filters import filter_planes
from manyfit.vision.fisher import FisherDescriptor
from manyfit.vision.gradients import compute_polar_gradient
from manyfit.vision.planes import convert_to_gray, convert_to_opponent, iter_pyramid
from manyfit.vision.sift import compute_root_histograms, extract_sift_windows
from manyfit.vision.texture import compute_ridge_fields, compute_self_similarity, make_mean_filter
from manyfit.vision.windows import WindowFeatures


class AppGray(FisherDescriptor):
    """Fisher vector [1]_ of dense RootSIFT on the grayscale image.

    Parameters
    ----------
    sizes : sequence of int, default=(200, 140, 100, 70)
        The scales. At each, the image is resized to about size x size pixels.
    n_components : int, default=46
        The number of principal components of each local feature.
    n_words : int, default=48
        The number of Gaussians. There are 18 * n_words * (n_components + 2) features.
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
    .. [1] F. Perronnin, J. Sanchez and T. Mensink, "Improving the Fisher Kernel for
       Large-Scale Image Classification", ECCV, 2010.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import AppGray
    >>> AppGray().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 41472)
    """

    def __init__(
        self,
        sizes: Sequence[int] = (200, 140, 100, 70),
        n_components: int = 46,
        n_words: int = 48,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(sizes, n_components, n_words, random_state, n_jobs)

    def iter_local_features(self, pixels: Pixels) -> Iterator[WindowFeatures]:
        for plane in iter_pyramid(convert_to_gray(pixels), self.sizes):
            yield extract_sift_windows(compute_root_histograms(compute_polar_gradient(plane)))


class AppColour(FisherDescriptor):
    """Fisher vector [1]_ of dense SIFT on the opponent color channels, with mean colors.

    Parameters
    ----------
    sizes : sequence of int, default=(140, 100, 70)
        The scales. At each, the image is resized to about size x size pixels.
    n_components : int, default=46
        The number of principal components of each local feature.
    n_words : int, default=20
        The number of Gaussians. There are 18 * n_words * (n_components + 2) features.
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
    .. [1] F. Perronnin, J. Sanchez and T. Mensink, "Improving the Fisher Kernel for
       Large-Scale Image Classification", ECCV, 2010.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import AppColour
    >>> AppColour().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 17280)
    """

    def iter_local_features(self, pixels: Pixels) -> Iterator[WindowFeatures]:
        for planes in iter_pyramid(convert_to_opponent(pixels), self.sizes):
            brightness, *colors = map(compute_polar_gradient, planes)
            cells = [
                compute_root_histograms(brightness),
                *(1.5 * compute_root_histograms(color, bins=4) for color in colors),
                filter_planes(planes, make_mean_filter(planes)),
            ]
            yield extract_sift_windows(np.concatenate(cells))


class Ridges(FisherDescriptor):
    """Fisher vector [1]_ of Hessian ridge responses, in SIFT's spatial layout.

    Bright and dark lines have four orientations each. Gradients would see a line as two edges.

    Parameters
    ----------
    sizes : sequence of int, default=(140, 100, 70)
        The scales. At each, the image is resized to about size x size pixels.
    n_components : int, default=46
        The number of principal components of each local feature.
    n_words : int, default=20
        The number of Gaussians. There are 18 * n_words * (n_components + 2) features.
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
    .. [1] F. Perronnin, J. Sanchez and T. Mensink, "Improving the Fisher Kernel for
       Large-Scale Image Classification", ECCV, 2010.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import Ridges
    >>> Ridges().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 17280)
    """

    def iter_local_features(self, pixels: Pixels) -> Iterator[WindowFeatures]:
        for plane in iter_pyramid(convert_to_gray(pixels), self.sizes):
            cells = [
                compute_root_histograms(lines, bins=4) for lines in compute_ridge_fields(plane)
            ]
            yield extract_sift_windows(np.concatenate(cells))


class SelfSimilarity(FisherDescriptor):
    """Fisher vector of local self-similarity [1]_ under eight shifts.

    It captures the orientation of a texture independently of its contrast.

    Parameters
    ----------
    sizes : sequence of int, default=(140, 100, 70)
        The scales. At each, the image is resized to about size x size pixels.
    n_components : int, default=46
        The number of principal components of each local feature.
    n_words : int, default=20
        The number of Gaussians. There are 18 * n_words * (n_components + 2) features.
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
    .. [1] E. Shechtman and M. Irani, "Matching Local Self-Similarities across Images and
       Videos", CVPR, 2007.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import SelfSimilarity
    >>> SelfSimilarity().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 17280)
    """

    def iter_local_features(self, pixels: Pixels) -> Iterator[WindowFeatures]:
        for plane in iter_pyramid(convert_to_gray(pixels), self.sizes):
            yield WindowFeatures.from_planes(compute_self_similarity(plane), epsilon=0.1)

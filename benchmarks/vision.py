"""Image descriptors and `manyfit boost` on images, against OpenCV, scikit-image and SVC."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits
lazy from skimage.feature import fisher_vector, learn_gmm

from benchmarks.boosting import MultiViewDataset, evaluate_stacked_svms
from benchmarks.case import DATA, Case, Interface, Workload
from benchmarks.processes import prepare_classification_command
from manyfit.parallel import limit_blas_threads
from manyfit.vision.catalog import make_descriptor
lazy from manyfit.vision.sift import dense_sift

IMAGE_DIRECTORY = DATA / "caltech101" / "images"
CLASS_COUNT = 101
WORD_COUNT = 200
PHOG_SIZE = 128
PHOG_POSITIONS = np.indices((PHOG_SIZE, PHOG_SIZE)).reshape(2, -1).T / PHOG_SIZE
PEER_DESCRIPTOR_NAMES = "shape180,shape360,words"  # what the peer's pipeline computes

type FeatureExtractor = Callable[[list[Path]], object]


def map_in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Apply `function` on all cores. OpenCV and manyfit's kernels both release the GIL."""
    cv2.setNumThreads(1)
    return Parallel(-1, prefer="threads")(map(delayed(function), items))


def list_images(count: int) -> list[Path]:
    """Return `count` evenly spaced images."""
    paths = sorted(IMAGE_DIRECTORY.glob("*/*"))
    return paths[:: len(paths) // count][:count]


def read_image(path: Path) -> NDArray:
    if (image := cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)) is None:
        raise ValueError(f"{path}: OpenCV cannot decode this image")
    return image


def read_scaled_image(path: Path, size: int) -> NDArray:
    """Return the image scaled to about size x size pixels, as manyfit's descriptors scale it."""
    image = read_image(path)
    scale = size / image.size**0.5
    return cv2.resize(image, None, fx=scale, fy=scale)


def compute_opencv_sift(image: NDArray, cell: int) -> tuple[NDArray, NDArray]:
    """Return SIFT descriptors on the grid of `dense_sift`, and their positions in [0, 1)."""
    grid = np.indices(np.array(image.shape) // cell - 1).reshape(2, -1).T * cell + cell
    # OpenCV's cells are 1.5 times the size of a keypoint.
    keypoints = [cv2.KeyPoint(x, y, cell / 1.5, 0) for y, x in grid.tolist()]
    return cv2.SIFT.create().compute(image, keypoints)[1], grid / image.shape


def compute_pyramid_histogram(
    positions: NDArray, bins: NDArray, bin_count: int, level_count: int, weights: NDArray | None
) -> NDArray:
    """Return the normalized spatial pyramid of the bin indices `bins` at `positions`."""
    width = 2 ** (level_count - 1)
    rows, columns = (positions * width).astype(np.intp).T
    cells = np.bincount((rows * width + columns) * bin_count + bins, weights, width**2 * bin_count)
    grids = [
        cells.reshape(2**level, width // 2**level, 2**level, -1, bin_count)
        for level in range(level_count)
    ]
    counts = np.concatenate([grid.sum(axis=(1, 3)).ravel() for grid in grids])
    return (counts / max(counts.sum(), 1)).astype(np.float32)


def compute_phog(path: Path, degrees: int, bin_count: int) -> NDArray:
    """Return a pyramid HOG by OpenCV and `bincount`, which is faster than scikit-image's `hog`."""
    image = cv2.resize(read_image(path), (PHOG_SIZE, PHOG_SIZE))
    dx, dy = cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)
    magnitude, angle = cv2.cartToPolar(dx, dy, angleInDegrees=True)
    bins = (angle.ravel() * (bin_count / degrees)).astype(np.intp) % bin_count
    return compute_pyramid_histogram(PHOG_POSITIONS, bins, bin_count, 4, magnitude.ravel())


def compute_sift_words(paths: Sequence[Path], train_paths: Sequence[Path]) -> list[NDArray]:
    """Return pyramids of visual words, with a vocabulary from about 8 of `train_paths`."""

    def extract_sift(path: Path) -> tuple[NDArray, NDArray]:
        return compute_opencv_sift(read_scaled_image(path, 240), 6)

    sample = map_in_threads(extract_sift, train_paths[:: len(train_paths) // 8])
    kmeans = MiniBatchKMeans(WORD_COUNT, random_state=0)
    centers = kmeans.fit(np.concatenate([values for values, _ in sample])).cluster_centers_
    half_squared_norms = np.square(centers).sum(axis=1) / 2

    def compute_histogram(path: Path) -> NDArray:
        values, positions = extract_sift(path)
        words = (values @ centers.T - half_squared_norms).argmax(axis=1)
        return compute_pyramid_histogram(positions, words, WORD_COUNT, 3, None)

    return map_in_threads(compute_histogram, paths)


def compute_fisher_vectors(paths: Sequence[Path]) -> list[NDArray]:
    """Return Fisher vectors of dense SIFT at four scales."""

    def extract_sift(path: Path) -> NDArray:
        images = (read_scaled_image(path, size) for size in (200, 140, 100, 70))
        return np.concatenate([compute_opencv_sift(image, 4)[0] for image in images])

    sample = np.concatenate(map_in_threads(extract_sift, paths[:8]))
    pca = PCA(48).fit(sample)
    options = {"covariance_type": "diag", "reg_covar": 10}  # uniform areas give equal descriptors
    mixture = learn_gmm(pca.transform(sample), n_modes=48, gm_args=options)
    return map_in_threads(
        lambda path: fisher_vector(pca.transform(extract_sift(path)), mixture), paths
    )


PHOG_EXTRACTORS = {
    "shape180": partial(map_in_threads, partial(compute_phog, degrees=180, bin_count=12)),
    "shape360": partial(map_in_threads, partial(compute_phog, degrees=360, bin_count=20)),
}
PEER_EXTRACTORS: dict[str, FeatureExtractor] = {
    **PHOG_EXTRACTORS,
    "words": lambda paths: compute_sift_words(paths, paths),
    "appgray": compute_fisher_vectors,
}


def prepare_opencv_pipeline(image_count: int) -> Workload:
    """Extract PHOG over 180 and 360 degrees and SIFT words, and stack chi-squared SVMs."""

    def fit_and_score() -> float:
        paths = list_images(image_count)
        labels = np.repeat(np.arange(CLASS_COUNT), image_count // CLASS_COUNT)
        halves = np.arange(image_count).reshape(CLASS_COUNT, 2, -1)
        train, test = halves.swapaxes(0, 1).reshape(2, -1)
        with threadpool_limits(1, "blas"):
            views = [extract_features(paths) for extract_features in PHOG_EXTRACTORS.values()]
            views.append(compute_sift_words(paths, [paths[index] for index in train]))
        data = MultiViewDataset(list(map(np.array, views)), labels, "chi2", train, test)
        return evaluate_stacked_svms(data)

    return fit_and_score


def prepare_boost_command(descriptors: str, interface: Interface, image_count: int) -> Workload:
    count = image_count // (2 * CLASS_COUNT)
    arguments = ["boost", IMAGE_DIRECTORY, "--descriptors", descriptors]
    arguments += ["--train-per-class", count, "--test-per-class", count]
    return prepare_classification_command(arguments, interface)


def prepare_sift(compute_sift: Callable[[NDArray, int], object], image_count: int) -> Workload:
    images = [read_scaled_image(path, 240) for path in list_images(image_count)]

    def process_image(image: NDArray) -> None:
        compute_sift(image, 6)

    def process_images() -> None:
        with limit_blas_threads():
            map_in_threads(process_image, images)

    process_image(images[0])
    return process_images


def prepare_extraction(extract_features: FeatureExtractor, image_count: int) -> Workload:
    extract_features(list_images(16))
    paths = list_images(image_count)

    def process_images() -> None:
        extract_features(paths)

    return process_images


def create_descriptor_case(name: str) -> Case:
    def extract_features(paths: list[Path]) -> NDArray:
        return make_descriptor(name, seed=0).fit_transform(paths)

    peer = PEER_EXTRACTORS.get(name)
    return Case(
        f"descriptor {name}",
        "estimator",
        300,
        partial(prepare_extraction, extract_features),
        {"OpenCV": partial(prepare_extraction, peer)} if peer else {},
        growth=10,
        needs_data=True,
        smoke_size=16,
    )


def create_boost_case(descriptors: str, interface: Interface, goal: float) -> Case:
    return Case(
        f"boost on images, {descriptors.replace(',', ' + ')}",
        interface,
        3030,
        partial(prepare_boost_command, descriptors, interface),
        {"OpenCV and scikit-learn": prepare_opencv_pipeline},
        goal,
        needs_data=True,
    )


CASES = [
    Case(
        "dense SIFT",
        "estimator",
        200,
        lambda image_count: prepare_sift(dense_sift, image_count),
        {"OpenCV": partial(prepare_sift, compute_opencv_sift)},
        goal=5,
        needs_data=True,
        smoke_size=4,
    ),
    *map(
        create_descriptor_case, [*PEER_EXTRACTORS, "appcolour", "ridges", "selfsim", "gb", "surf"]
    ),
    create_boost_case(PEER_DESCRIPTOR_NAMES, "command", 4),
    create_boost_case(PEER_DESCRIPTOR_NAMES, "cluster", 2),
    create_boost_case("default", "command", 2),
]

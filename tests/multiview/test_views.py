from contextlib import closing
from typing import ClassVar

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.svm import SVC

from manyfit import InputError, KernelSVC
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.pairwise import Metric
from manyfit.multiview.views import apply_kernel, estimate_gamma, submit_view
from manyfit.tasks.cluster import Cluster
from manyfit.tasks.executor import DaskExecutor
from manyfit.tasks.result_cache import DiskResultCache

X, y = load_iris(return_X_y=True, as_frame=True)
X = X.set_axis(list("abcd"), axis=1)


@pytest.mark.parametrize(
    "petals", [slice(2, 4), [2, 3], [-2, -1], range(2, 4), ["c", "d"], slice("c", "d")]
)
def test_view_columns_may_be_a_slice_indices_or_names(petals):
    actual = KernelSVC(1, views={"petals": petals}).fit(X, y).decision_function(X)
    X_petals = X[["c", "d"]]
    np.testing.assert_allclose(actual, KernelSVC(1).fit(X_petals, y).decision_function(X_petals))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"views": {"v": slice(2, 9)}}, "4 columns"),
        ({"views": {"v": [7]}}, "4 columns"),
        ({"views": {"v": ["A"]}}, 'did you mean "a"'),
        ({"views": {"v": []}}, "no columns"),
        ({"views": {}}, "empty"),
        ({"views": {"size": [0]}, "metric": {"sise": "l1"}}, 'did you mean "size"'),
    ],
)
def test_invalid_views_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        KernelSVC(**parameters).fit(X, y)


def test_predict_accepts_a_dict_of_features():
    model = KernelSVC(views={"s": ["a", "b"], "p": ["c", "d"]}, metric={"p": "chi2"}).fit(X, y)
    features = {"p": X[["c", "d"]], "s": X[["a", "b"]]}
    assert (model.predict(features) == model.predict(X)).all()
    with pytest.raises(InputError, match="Negative values"):
        model.predict(-X)
    with pytest.raises(InputError, match="shape"):
        model.predict(features | {"s": X})


def test_linear_view_matches_the_linear_svm():
    # 1 - gamma |x - y|^2 is 2 gamma x.y, plus terms that the bias absorbs.
    model = KernelSVC(1, metric=Metric("sqeuclidean", linear=True), gamma=0.5).fit(X, y == 2)
    expected = SVC(kernel="linear").fit(X, y == 2).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=3e-2)


class CountingDistance(Metric):
    block_shapes: ClassVar[list] = []

    def compute_pairwise(self, X, Y):
        self.block_shapes.append((len(X), len(Y)))
        return super().compute_pairwise(X, Y)


def test_dask_computes_gamma_and_the_kernel_from_one_distance_matrix():
    descriptor = Descriptor("all", X.to_numpy(), CountingDistance("l1"))
    with closing(Cluster(None)) as cluster:
        view, handle = submit_view(descriptor, DaskExecutor(cluster, DiskResultCache()))
        kernel = handle.get()
    assert CountingDistance.block_shapes == [(150, 150)]
    distances = cdist(X, X, "cityblock")
    assert view.gamma == pytest.approx(1 / distances[distances > 0].mean(), rel=1e-5)
    np.testing.assert_allclose(kernel, np.exp(-view.gamma * distances), atol=1e-5)


def test_kernel_values_have_float32_precision_and_are_never_subnormal():
    distances = np.linspace(0, 4, 10_001, dtype=np.float32)
    expected = np.exp(-0.5 * distances.astype(np.float64))
    np.testing.assert_allclose(apply_kernel(distances, 0.5, linear=False), expected, rtol=4e-7)
    assert 1e-20 < apply_kernel(np.full(1, 1e30, np.float32), 1, linear=False)[0] < 1e-17


def test_gamma_ignores_zeros_and_clips_outliers_to_ten_times_the_median():
    distances = np.array([[0, 1, 1], [1, 0, 500], [1, 500, 0]], np.float32)
    assert estimate_gamma(distances) == pytest.approx(6 / (4 + 2 * 10))

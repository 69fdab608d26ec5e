"""The registry of the methods that `compare` evaluates. Estimators are imported on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

lazy from manyfit.boosting.classifier import BoostedSVMClassifier
lazy from manyfit.comparison.plain import PlainKernelClassifier
lazy from manyfit.local.kernels import LocalKernelClassifier
lazy from manyfit.local.knn import NeighborsClassifier
lazy from manyfit.local.learning import LocalLearningClassifier
lazy from manyfit.local.ranking import RankedNeighborsClassifier
lazy from manyfit.local.svm_knn import SVMKNNClassifier
lazy from manyfit.multiview.mkl import MKLClassifier

# The key in report.json -> the fitted attribute.
_HYPERPARAMETERS = {"k": "n_neighbors_", "C": "C_", "whitened": "whiten_", "power": "power_"}


@dataclass(frozen=True)
class ComparedMethod:
    """An estimator configuration. Other hyperparameters are selected on the training items."""

    description: str
    factory: Callable[[], Any]
    has_low_rank_solver: bool = False  # if True, it also runs without distance matrices

    def create_estimator(self, seed: int) -> Any:
        """Return an unfitted, single-threaded estimator: the trials are what runs in parallel."""
        model = self.factory().set_params(n_jobs=1)
        is_seeded = "random_state" in model.get_params()
        return model.set_params(random_state=seed) if is_seeded else model


# Roughly from the fastest to the slowest.
METHODS = {
    "nn": ComparedMethod(
        "nearest neighbor by the mean distance", lambda: NeighborsClassifier(n_neighbors=1)
    ),
    "knn": ComparedMethod(
        "k-nearest neighbors by the mean distance", lambda: NeighborsClassifier()
    ),
    "svm": ComparedMethod(
        "an SVM on the best single descriptor", lambda: PlainKernelClassifier(kernel="best")
    ),
    "mean-kernel": ComparedMethod("an SVM on the mean kernel", lambda: PlainKernelClassifier()),
    "local": ComparedMethod(
        "a small neural network fitted on each query's neighbors",
        lambda: LocalLearningClassifier(features="kernel"),
    ),
    "svm-knn": ComparedMethod(
        "a DAGSVM fitted on each query's neighbors", lambda: SVMKNNClassifier()
    ),
    "local-kernel": ComparedMethod(
        "SVMs on kernel weights learned for each training item", lambda: LocalKernelClassifier()
    ),
    "ranking": ComparedMethod(
        "ranks under a distance learned for each training item", lambda: RankedNeighborsClassifier()
    ),
    "mkl": ComparedMethod("an SVM on a learned sum of the kernels", lambda: MKLClassifier()),
    "boost": ComparedMethod(
        "confidence-rated boosting of the descriptors' SVMs",
        lambda: BoostedSVMClassifier(),
        has_low_rank_solver=True,
    ),
    "boost-discrete": ComparedMethod(
        "AdaBoost on the descriptors' SVMs",
        lambda: BoostedSVMClassifier(rule="discrete"),
        has_low_rank_solver=True,
    ),
}
FALLBACK_METHOD = "mean-kernel"  # saved, if it is compared, when cross-validation is impossible
SINGLE_DESCRIPTOR_METHODS = {"nn": "1-NN", "svm": "SVM"}  # run on each descriptor; with labels


def filter_methods(names: Sequence[str], stores_distances: bool) -> list[str]:
    """Return the methods in `names` that can be fitted."""
    return [name for name in names if stores_distances or METHODS[name].has_low_rank_solver]


def get_hyperparameters(model: Any) -> dict[str, Any]:
    """Return the hyperparameters and normalized weights that `model` selected in training."""
    values = {
        key: getattr(model, name) for key, name in _HYPERPARAMETERS.items() if hasattr(model, name)
    }
    if hasattr(model, "weights_"):
        names = [component.name for component in getattr(model, "members_", model.views_)]
        weights = model.weights_.reshape(-1, len(names)).mean(axis=0)
        values["weights"] = dict(zip(names, (weights / (weights.sum() or 1)).tolist(), strict=True))
    return values

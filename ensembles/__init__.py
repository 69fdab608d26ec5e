"""Train ensembles, and see why they work."""

from manyfit.version import __version__
lazy from manyfit.bagging.estimators import BaggedClassifier, BaggedRegressor
lazy from manyfit.boosting.classifier import BoostedSVMClassifier
lazy from manyfit.errors import InputError
lazy from manyfit.local.kernels import LocalKernelClassifier
lazy from manyfit.local.learning import LocalLearningClassifier
lazy from manyfit.local.ranking import RankedNeighborsClassifier
lazy from manyfit.local.svm_knn import SVMKNNClassifier
lazy from manyfit.multiview.distances import pairwise_distances
lazy from manyfit.multiview.mkl import MKLClassifier
lazy from manyfit.multiview.svc import KernelSVC
lazy from manyfit.neural_network.estimators import MLPClassifier, MLPRegressor
lazy from manyfit.regions.features import region_features
lazy from manyfit.serialization.file import load, save

__all__ = [
    "BaggedClassifier",
    "BaggedRegressor",
    "BoostedSVMClassifier",
    "InputError",
    "KernelSVC",
    "LocalKernelClassifier",
    "LocalLearningClassifier",
    "MKLClassifier",
    "MLPClassifier",
    "MLPRegressor",
    "RankedNeighborsClassifier",
    "SVMKNNClassifier",
    "__version__",
    "load",
    "pairwise_distances",
    "region_features",
    "save",
]

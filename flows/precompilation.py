"""Compiling kernels in parallel. numba compiles one function at a time in each process.

A subprocess runs a tiny workload, which writes its kernels to the kernel cache. A job that needs
one of them meanwhile waits for it: see `jit._lock_compilation`.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import numpy as np
lazy import pandas as pd

import manyfit
from manyfit.source_hash import hash_module_source
lazy from manyfit import vision
lazy from manyfit.jit import get_kernel_cache_directory
lazy from manyfit.neural_network.embedding import fit_embedding
lazy from manyfit.neural_network.network import Network, NetworkStack


def _train_network() -> None:
    manyfit.MLPRegressor(max_iter=1).fit(np.eye(2), [0, 1])


def _predict_with_network() -> None:
    X = np.eye(2)
    embedding = fit_embedding(X, np.zeros(2, int), 0, 0, np.random.default_rng(0))
    NetworkStack([Network(embedding, [np.zeros((1, 3), np.float32)], "relu", softmax=False)])(X)


def _fit_text_bag() -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((60, 2)), columns=["first", "second"])
    table["text"] = [f"word{index % 7} word{index % 11} and more" for index in range(60)]
    manyfit.BaggedRegressor(text=["text"]).fit(table, rng.random(60)).predict(table)


def _boost_svms() -> None:
    manyfit.BoostedSVMClassifier().fit(np.random.default_rng(0).random((12, 4)), np.arange(12) % 3)


def _fit_multiclass_svms() -> None:
    X, y = np.random.default_rng(0).random((12, 4)), np.arange(12) % 3
    for model in (manyfit.KernelSVC(multi_class="ovo"), manyfit.SVMKNNClassifier()):
        model.fit(X, y).predict(X)


def _describe_image() -> None:
    image = np.random.default_rng(0).random((48, 48, 3))
    descriptors = [vision.AppGray(), vision.AppColour(), vision.Ridges(), vision.SelfSimilarity()]
    descriptors += [vision.GeometricBlur(), vision.Shape180(), vision.Surf(dense=False)]
    for descriptor in descriptors:
        features = descriptor.fit_transform([image])
        for rows in (features, features.astype(np.int8)):  # jobs keep the features quantized
            descriptor.distance.compute_pairwise(rows, rows)


def _describe_region() -> None:
    image = np.random.default_rng(0).random((48, 48, 3))
    manyfit.region_features(image, [image[..., 0] > 0.5], truth=[image[..., 1] > 0.5])


@dataclass(frozen=True)
class KernelGroup:
    """The kernels that `run_workload` calls. `module_name` imports them all."""

    run_workload: Callable[[], None]
    module_name: str
    commands: tuple[str, ...] = ()  # that need these kernels, whatever their input

    def get_marker_path(self) -> Path:
        """Return the file whose existence shows that this source has been compiled."""
        digest = hash_module_source(self.module_name).digest[:20]
        return get_kernel_cache_directory() / f"{self.run_workload.__name__}-{digest}.done"


KERNEL_GROUPS = {
    "network training": KernelGroup(_train_network, "manyfit.neural_network.backward", ("bag",)),
    "network prediction": KernelGroup(
        _predict_with_network, "manyfit.neural_network.forward", ("bag",)
    ),
    "trees and text": KernelGroup(_fit_text_bag, "manyfit.bagging.estimators"),
    "boosted SVMs": KernelGroup(_boost_svms, "manyfit.boosting.classifier", ("boost",)),
    "multiclass SVMs": KernelGroup(_fit_multiclass_svms, "manyfit.local.svm_knn"),
    "image descriptors": KernelGroup(_describe_image, "manyfit.vision"),
    "region features": KernelGroup(_describe_region, "manyfit.regions.features"),
}


def list_missing_groups(command: str) -> list[str]:
    """Return the names of the groups that `command` needs, and that a subprocess can cache."""
    directory = get_kernel_cache_directory()
    existing_directory = next(path for path in (directory, *directory.parents) if path.exists())
    return [
        name
        for name, group in KERNEL_GROUPS.items()
        if command in group.commands
        and os.access(existing_directory, os.W_OK)
        and not group.get_marker_path().exists()
    ]


@contextmanager
def compile_in_background(names: Iterable[str]) -> Iterator[list[subprocess.Popen[str]]]:
    """Yield one process for each of the `KERNEL_GROUPS` in `names`. They end with the block."""
    with ExitStack() as exit_stack:
        processes = []
        for name in names:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, name],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(exit_stack.enter_context(process))
            exit_stack.callback(process.kill)  # numba writes its cache files atomically
        yield processes


if __name__ == "__main__":
    kernel_group = KERNEL_GROUPS[sys.argv[1]]
    kernel_group.run_workload()
    kernel_group.get_marker_path().touch()

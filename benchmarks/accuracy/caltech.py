"""Caltech-101 with 15 training and 15 test images per class: each descriptor alone, and boosted.

    python -m benchmarks.accuracy.caltech [DESCRIPTORS...]

Each argument is a value of `--descriptors`. The splits are those of `manyfit boost
--train-per-class 15 --test-per-class 15` with the seeds 0, 1 and 2. The result cache is used.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from benchmarks.case import DATA
from manyfit import BoostedSVMClassifier
from manyfit.parallel import Executor
from manyfit.splits import split_per_class
from manyfit.tasks.cluster import Cluster
from manyfit.tasks.executor import DaskExecutor
from manyfit.tasks.result_cache import DiskResultCache
from manyfit.vision.catalog import resolve_descriptor_names
from manyfit.vision.collection import ImageCollection, read_image_collections

SEEDS = (0, 1, 2)
DESCRIPTOR_SETS = ("default", "shape180,shape360,words,gb,surf")


def iter_accuracies(
    images: ImageCollection, names: Sequence[str], seed: int, executor: Executor
) -> Iterator[tuple[str, float]]:
    """Yield the accuracy of each descriptor's 1-NN and SVM, of the mean kernel and of boosting."""
    train, test = map(images.take, split_per_class(images.item_hashes, images.labels, 15, 15, seed))
    splits = [train.extract_descriptor(name, test, seed, executor) for name in names]
    descriptors = [split.train for split in splits]
    test_features = {split.train.name: split.test_features for split in splits}
    model = BoostedSVMClassifier(random_state=seed).set_input_layout(descriptors)
    model.fit_descriptors(descriptors, train.labels, executor)
    for view in model.views_:
        nearest = view.compute_distances(test_features[view.name], executor).argmin(axis=1)
        yield f"{view.name}, 1-NN", np.mean(train.labels[nearest] == test.labels)
    predictions = model.classes_[model.member_probabilities(test_features).argmax(axis=2)]
    for member, labels in zip(model.members_, predictions, strict=True):
        yield f"{member.name}, SVM", np.mean(labels == test.labels)
    yield "boosted", np.mean(model.predict(test_features) == test.labels)


def main(descriptor_sets: Sequence[str]) -> None:
    images, _ = read_image_collections(DATA / "caltech101" / "images")
    with closing(Cluster(None)) as cluster:
        executor = DaskExecutor(cluster, DiskResultCache())
        for descriptor_set in descriptor_sets:
            names, results = resolve_descriptor_names(descriptor_set.split(",")), defaultdict(list)
            for seed in SEEDS:
                for name, accuracy in iter_accuracies(images, names, seed, executor):
                    results[name].append(100 * accuracy)
            print(f"\n{descriptor_set}")
            for name, values in results.items():
                by_seed = " ".join(f"{value:.1f}" for value in values)
                mean, std = np.mean(values), np.std(values, ddof=1)
                print(f"{name:24}{mean:5.1f} ± {std:.1f}  ({by_seed})")


if __name__ == "__main__":
    main(sys.argv[1:] or DESCRIPTOR_SETS)

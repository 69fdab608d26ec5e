"""Boosting and its baselines on descriptor tables: `python -m benchmarks.accuracy.views`."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.case import DATA
from manyfit.boosting.members import find_best_descriptor
from manyfit.flows import BoostJob
from manyfit.parallel import JoblibExecutor

TRAIN_ITEMS_PER_CLASS = {"mfeat": 20, "leaves100": 5}
RULES = ("confidence", "discrete")
SPLIT_COUNT = 10


def compute_accuracies(
    directory: Path, train_per_class: int, split_count: int = SPLIT_COUNT
) -> dict[str, list[float]]:
    """Return each model's test accuracies, as `manyfit boost` reports with the seeds 0, 1, ..."""
    job, executor = BoostJob(data=directory, train_per_class=train_per_class), JoblibExecutor()
    collections = job.read_collections()
    accuracies = defaultdict(list)
    for seed in range(split_count):
        train, test = job.draw_split(*collections, seed).take_collections()
        splits = [
            train.extract_descriptor(name, test, seed, executor) for name in train.descriptor_names
        ]
        descriptors = [split.train for split in splits]
        test_features = {split.train.name: split.test_features for split in splits}
        for rule in RULES:
            model = job.create_estimator().set_params(rule=rule, random_state=seed)
            model.set_input_layout(descriptors).fit_descriptors(descriptors, train.labels, executor)
            accuracies[rule].append(model.score(test_features, test.labels))
        predictions = model.classes_[model.member_probabilities(test_features).argmax(axis=2)]
        member_accuracies = (predictions == test.labels).mean(axis=1)
        accuracies["best single"].append(member_accuracies[find_best_descriptor(model.members_)])
        accuracies["mean kernel"].append(member_accuracies[len(descriptors)])
    return accuracies


def main() -> None:
    for name, train_per_class in TRAIN_ITEMS_PER_CLASS.items():
        for model, values in compute_accuracies(DATA / name, train_per_class).items():
            print(f"{name:10} {model:12} {100 * np.mean(values):.2f} ± {100 * np.std(values):.2f}")


if __name__ == "__main__":
    main()

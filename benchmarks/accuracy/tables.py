"""Benchmark the bag with its default hyperparameters on the public tables.

    python -m benchmarks.accuracy.tables [TABLE...] [--recipe NAME] [--n-jobs N]
    python -m benchmarks.accuracy.tables --summary [TABLE...] [--recipe NAME]

Results are written to results/manyfit-RECIPE.json after each table. Tables with a recorded error
are skipped, so delete that file after a change to the code. CPU seconds include preprocessing and
all threads, and exclude imports and kernel compilation. `--summary` fits nothing: it compares the
file with every other one in the directory, such as those of `benchmarks.accuracy.peers`.
"""

import argparse
import sys
from functools import partial

from sklearn.datasets import load_diabetes, load_wine

import manyfit
from benchmarks.accuracy.protocol import INTERVAL_LEVEL, SEED, Split
from benchmarks.accuracy.recording import (
    Predictor,
    add_table_arguments,
    evaluate_model,
    record_results,
    select_tables,
)
from benchmarks.accuracy.summary import format_summary

LIBRARIES = ("manyfit", "lightgbm", "numba")
WARM_UP_MEMBER_COUNT = 6  # one of each family in the default recipe


def fit_bag(split: Split, recipe: str, n_jobs: int | None) -> Predictor:
    """Fit the bag on the raw columns."""
    parameters = {"recipe": recipe, "n_jobs": n_jobs, "random_state": SEED}
    if split.is_classification:
        classifier = manyfit.BaggedClassifier().set_params(**parameters)
        return Predictor(classifier.fit(split.X_train, split.y_train).predict_proba)
    regressor = manyfit.BaggedRegressor().set_params(**parameters)
    regressor.fit(split.X_train, split.y_train)
    return Predictor(regressor.predict, partial(regressor.predict_interval, level=INTERVAL_LEVEL))


def load_kernels(recipe: str) -> None:
    """Import and compile what a fit needs, as importing a peer loads its compiled code."""
    for bag, load_data in (
        (manyfit.BaggedRegressor(), load_diabetes),
        (manyfit.BaggedClassifier(), load_wine),
    ):
        X, y = load_data(return_X_y=True, as_frame=True)
        bag.set_params(recipe=recipe, n_estimators=WARM_UP_MEMBER_COUNT).fit(X, y).predict(X)


def main() -> int:
    """Run the benchmark and return 1 if any table failed, otherwise 0."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_table_arguments(parser)
    parser.add_argument("--recipe", choices=["default", "nets", "paper"], default="default")
    parser.add_argument("--n-jobs", type=int, help="threads; default: every core")
    parser.add_argument("--summary", action="store_true", help="compare the recorded results")
    arguments = parser.parse_intermixed_args()

    path = arguments.results / f"manyfit-{arguments.recipe}.json"
    if arguments.summary:
        print(format_summary(path, arguments.tables))
        return 0
    table_names = select_tables(arguments)
    load_kernels(arguments.recipe)
    fit_model = partial(fit_bag, recipe=arguments.recipe, n_jobs=arguments.n_jobs)
    evaluate = partial(evaluate_model, fit_model)
    return record_results(evaluate, arguments.data, table_names, path, LIBRARIES)


if __name__ == "__main__":
    sys.exit(main())

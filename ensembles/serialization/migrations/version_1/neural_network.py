"""Format 2 adds learned feature embeddings and feature screening to the networks."""

from manyfit.serialization.registry import Record


def _add_estimator_parameters(record: Record) -> None:
    record.fields.update(embedding_size=0, max_features=None)


def _add_projection(record: Record) -> None:
    record.fields["projection"] = None


MIGRATIONS = {
    "nets.MLPClassifier": _add_estimator_parameters,
    "nets.MLPRegressor": _add_estimator_parameters,
    "nets.Net": _add_projection,
}

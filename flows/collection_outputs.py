"""The outputs that `boost` and `compare` share."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.flows.outputs import JobOutputs
from manyfit.inference.frames import build_prediction_frame
from manyfit.metrics import compute_row_losses
from manyfit.multiview.collection import Collection, CollectionModel, SplitDescriptor
from manyfit.parallel import Executor
from manyfit.reports.history import CandidateRun, SplitRows
from manyfit.reports.page import Report


def build_collection_outputs(
    classifier: Any,
    descriptors: Sequence[SplitDescriptor],
    test_probabilities: NDArray,
    report: Report,
    train: Collection,
    test: Collection,
    executor: Executor,
) -> JobOutputs:
    """Return the model, predictions and promotion candidate, reusing `test_probabilities`."""
    extractors = {descriptor.train.name: descriptor.extractor for descriptor in descriptors}
    new_model = CollectionModel(train.kind, extractors, classifier)

    def compute_losses(model: Any) -> NDArray:
        if not isinstance(model, CollectionModel) or model.kind != new_model.kind:
            raise InputError(f"it was not trained on {new_model.kind}")
        probabilities = test_probabilities
        if model is not new_model:
            probabilities = model.predict_proba(test.extract_features(model.extractors, executor))
        return compute_row_losses(probabilities, test.labels, model.classes_)

    predictions = build_prediction_frame(
        classifier.classes_, test_probabilities, identifiers=test.identifiers, actual=test.labels
    )
    candidate = CandidateRun(
        new_model,
        SplitRows(train.item_hashes, train.labels),
        SplitRows(test.item_hashes, test.labels),
        compute_losses,
    )
    return JobOutputs(new_model, report, [predictions], candidate)

"""In format 2 a boosting member holds a calibrated SVM, and enum values instead of messages."""

from manyfit.serialization.registry import Record

_CLASSIFIER_FIELDS = ("C", "machines", "calibration", "accuracy", "loss")
_DUPLICATE_PREFIX = "repeats "
_EXCLUSION_REASONS = {
    "no better than chance": "uninformative",
    "has a left-out descriptor": "has_excluded_descriptor",
}


def restructure_member(record: Record) -> None:
    """Nest the SVM's fields, and parse `name` and `left_out`."""
    fields = record.fields
    message = fields["left_out"]
    is_duplicate = message.startswith(_DUPLICATE_PREFIX)
    classifier = Record("svms.CalibratedSVM", {name: fields[name] for name in _CLASSIFIER_FIELDS})
    record.fields = {
        "kind": "descriptor" if len(fields["views"]) == 1 else fields["name"],
        "view_names": fields["views"],
        "classifier": classifier,
        "exclusion_reason": "duplicate" if is_duplicate else _EXCLUSION_REASONS.get(message),
        "duplicate_of": message.removeprefix(_DUPLICATE_PREFIX) if is_duplicate else None,
    }


def add_solver(record: Record) -> None:
    """Format 1 had only the exact solver."""
    record.fields |= {"solver": "auto", "n_centers": 2000}
    if "members_" in record.fields:
        record.fields["solver_"] = "exact"


MIGRATIONS = {"boosting.Member": restructure_member, "boosting.BoostedSVMClassifier": add_solver}

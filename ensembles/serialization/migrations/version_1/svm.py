"""Format 2 stores a calibrated SVM's out-of-fold log loss."""

from math import nan

from manyfit.serialization.registry import Record


def add_log_loss(record: Record) -> None:
    """Format 1 did not record it."""
    record.fields["loss"] = nan


MIGRATIONS = {"svms.CalibratedSVM": add_log_loss}

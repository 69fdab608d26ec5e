"""Drift among the rows that a server has recently predicted."""

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.drift.monitor import DriftFinding, DriftMonitor
from manyfit.drift.profile import ObservedValues
from manyfit.serving.columns import validate_columns

WINDOW_ROWS = 5000
_BUCKET_ROWS = 500  # the window advances by buckets of at least this many rows
_MAX_QUEUED_REQUESTS = 1000  # between two reports; under a higher load, the window has a sample


@dataclass(frozen=True)
class DriftReport:
    """The number of rows in the window, and the drift among them."""

    rows: int
    drift: list[DriftFinding]


class DriftWindow:
    """Counts about the last `WINDOW_ROWS` rows for a model that stores a profile. Thread-safe."""

    def __init__(self, model: Any) -> None:
        self._schema, self._profile = model.columns_, model.profile_
        self._queue: deque[NDArray] = deque(maxlen=_MAX_QUEUED_REQUESTS)
        self._buckets: deque[DriftMonitor] = deque()
        self._lock = threading.Lock()

    def enqueue_rows(self, X: NDArray) -> None:
        """Keep a few valid, unparsed rows. Counting them one request at a time would be slow."""
        with self._lock:
            self._queue.append(X)

    def add_batch(self, columns: list[ObservedValues], row_count: int) -> list[DriftFinding]:
        """Count the output of `validate_columns`, and return the drift among those rows alone."""
        batch = DriftMonitor(self._schema, self._profile)
        batch.add_values(columns, row_count)
        findings = batch.detect_drift()
        with self._lock:
            if self._buckets and self._buckets[-1].row_count < _BUCKET_ROWS:
                self._buckets[-1].merge_counts(batch)
            else:
                self._buckets.append(batch)
            total = sum(bucket.row_count for bucket in self._buckets)
            while total - self._buckets[0].row_count >= WINDOW_ROWS:
                total -= self._buckets.popleft().row_count
        return findings

    def create_report(self) -> DriftReport:
        """Count the queued rows, and test the whole window."""
        with self._lock:
            queued = list(self._queue)
            self._queue.clear()
        if queued:
            X = np.concatenate(queued)
            self.add_batch(validate_columns(self._schema, X.T.tolist()), len(X))
        window = DriftMonitor(self._schema, self._profile)
        with self._lock:
            for bucket in self._buckets:
                window.merge_counts(bucket)
        return DriftReport(window.row_count, window.detect_drift())

"""An external shuffle: rows are written to a temporary file, and read back as random buckets."""

import os
import pickle
import weakref
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile

import numpy as np

from manyfit.bagging.sources.base import LabeledFeatures


class ShuffledRows:
    """Rows on disk, each in a random bucket. Memory holds about one bucket at a time.

    Parameters
    ----------
    batches : iterable of LabeledFeatures
    bucket_count : int
    buffer_rows : int
        The rows to collect before each write, which adds one block to every bucket.
    seed : int
    """

    def __init__(
        self, batches: Iterable[LabeledFeatures], bucket_count: int, buffer_rows: int, seed: int
    ) -> None:
        self._file = TemporaryFile()  # noqa: SIM115  (it has no name, so a crash leaves nothing)
        weakref.finalize(self, self._file.close)
        self._blocks: list[list[tuple[int, int]]] = [[] for _ in range(bucket_count)]
        random = np.random.default_rng(seed)
        for rows in _merge_batches(batches, buffer_rows):
            # Rows are dealt in turn, so that the buckets have equal sizes.
            order = random.permutation(len(rows.dataset.y))
            for position, bucket in enumerate(random.permutation(bucket_count)):
                offset = self._file.tell()
                pickle.dump(rows.take(order[position::bucket_count]), self._file)
                self._blocks[bucket].append((self._file.tell() - offset, offset))
        self._file.flush()

    def read_bucket(self, index: int) -> LabeledFeatures:
        """Return the rows of bucket `index`. Threads may call this concurrently."""
        blocks = (os.pread(self._file.fileno(), *block) for block in self._blocks[index])
        return LabeledFeatures.concatenate([pickle.loads(block) for block in blocks])


def _merge_batches(batches: Iterable[LabeledFeatures], row_count: int) -> Iterator[LabeledFeatures]:
    """Concatenate consecutive `batches` until they have at least `row_count` rows."""
    pending = []
    for batch in batches:
        pending.append(batch)
        if sum(len(rows.dataset.y) for rows in pending) >= row_count:
            yield LabeledFeatures.concatenate(pending)
            pending = []
    if pending:
        yield LabeledFeatures.concatenate(pending)

"""A delimited text file that is too large to read at once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from manyfit.inputs.column_names import normalize_names
from manyfit.inputs.delimited import COMPRESSIONS, DelimitedReader
from manyfit.inputs.locations import WORKER_ACCESS_ADVICE, get_suffix, translate_read_errors
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.reader import Partition, PartitionedReader

_BLOCK_BYTES = 2**20


class StreamedTextReader(PartitionedReader):
    """One partition: quotes and compression allow text to be parsed only from its start.

    Opening makes one pass, which validates and counts the rows.
    """

    def __init__(self, location: str, context: ParseContext, encoding: str | None) -> None:
        self._encoding, self.warnings = encoding, []
        reader = DelimitedReader(location, replace(context, warn=self.warnings.append), encoding)
        normalize_names(reader.names, reader.context)
        super().__init__(reader.names, replace(reader.context, warn=context.warn), reader.note)
        self.rows = 0
        for frame in reader.iter_frames(self.batch_size, keep_blank_rows=False):
            if not self.rows:
                self.header_row_count = int(frame.index[0]) - 1
            self.rows += len(frame)
        self.dropped_rows = reader.dropped_rows
        path = Path(location).absolute()
        version = f"{path.stat().st_size} {path.stat().st_mtime_ns}"
        self.parts = [Partition(str(path), version, 0, self.rows)]

    def iter_partition(self, partition: Partition) -> Iterator[pd.DataFrame]:
        with translate_read_errors(partition.url, "a table", WORKER_ACCESS_ADVICE):
            Path(partition.url).stat()
        context = replace(self.context, warn=lambda message: None)  # opening recorded these
        reader = DelimitedReader(partition.url, context, self._encoding)
        start = self.header_row_count + 1
        for frame in reader.iter_frames(self.batch_size, keep_blank_rows=False):
            yield frame.set_axis(pd.RangeIndex(start, start := start + len(frame)))


def count_lines(location: str) -> int:
    """Return the number of line feeds in a local file, which may be compressed."""
    compression = COMPRESSIONS.get(get_suffix(location))
    with translate_read_errors(location, "a table"), pa.input_stream(location, compression) as file:
        return sum(block.count(b"\n") for block in iter(partial(file.read, _BLOCK_BYTES), b""))

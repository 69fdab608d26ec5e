"""A Parquet file or a directory of them, on disk or at an fsspec URL."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import tokenize

from manyfit.errors import InputError
from manyfit.inputs.frames import convert_arrow_table
from manyfit.inputs.locations import (
    WORKER_ACCESS_ADVICE,
    get_filesystem,
    is_http_url,
    is_url,
    open_binary,
    translate_read_errors,
)
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.reader import Partition, PartitionedReader
from manyfit.inputs.strings import normalize_whitespace

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
PARTITION_ROWS = 2**18  # small row groups are read together, up to about this many rows
_INDEX_NAMES = {"__index_level_0__": "Unnamed: 0", "__null_dask_index__": "Unnamed: 0"}
# Delta Lake, Hudi and Iceberg keep the files of deleted rows, which only their logs exclude.
_TRANSACTION_LOG = re.compile(r"/_delta_log/|/\.hoodie/|/metadata/[^/]*\.metadata\.json$")


class ParquetReader(PartitionedReader):
    """Opening reads only the footers, into `parts` and the unified Arrow `schema`."""

    def __init__(self, location: str, context: ParseContext) -> None:
        self.parts = []
        self.rows, schemas = 0, []
        with translate_read_errors(location, "Parquet"):
            for url, relative_path in _list_files(location, context):
                schemas.append(self._add_partitions(url, _parse_hive_path(relative_path)))
            self.schema = pa.unify_schemas(schemas, promote_options="permissive").remove_metadata()
        names = [_INDEX_NAMES.get(name, normalize_whitespace(name)) for name in self.schema.names]
        super().__init__(names, context)

    def iter_partition(self, partition: Partition) -> Iterator[pd.DataFrame]:
        url, start = partition.url, partition.row_offset + 1
        with (
            translate_read_errors(url, "Parquet", WORKER_ACCESS_ADVICE),
            open_binary(url) as stream,
        ):
            file = _open_parquet_file(stream)  # reads pages on demand, however large a row group is
            for batch in file.iter_batches(
                self.batch_size, partition.row_groups, use_threads=False
            ):
                row_numbers = pd.RangeIndex(start, start := start + len(batch))
                yield self._convert_batch(batch, partition).set_axis(row_numbers)

    def _add_partitions(self, url: str, path_values: dict[str, str | None]) -> pa.Schema:
        """Append the partitions of one file, and return its schema."""
        filesystem, path = get_filesystem(url)
        with open_binary(url) as stream:
            file = _open_parquet_file(stream)
            metadata, schema = file.metadata, file.schema_arrow
        version = tokenize(filesystem.info(path), metadata.serialized_size, metadata.num_rows)
        row_groups, row_count = [], 0
        for index in range(metadata.num_row_groups):
            row_groups.append(index)
            row_count += metadata.row_group(index).num_rows
            if row_count and (row_count >= PARTITION_ROWS or index == metadata.num_row_groups - 1):
                self.parts.append(
                    Partition(url, version, self.rows, row_count, tuple(row_groups), path_values)
                )
                self.rows += row_count
                row_groups, row_count = [], 0
        types = {
            item.name: item.type.value_type if pa.types.is_dictionary(item.type) else item.type
            for item in schema
        }
        if len(types) < len(schema):
            raise ValueError("two columns have the same name")
        return pa.schema(types | {name: pa.string() for name in path_values if name not in types})

    def _convert_batch(self, batch: pa.RecordBatch, partition: Partition) -> pd.DataFrame:
        stored_columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = [
            stored_columns[item.name].cast(item.type)
            if item.name in stored_columns
            else pa.repeat(partition.path_values.get(item.name), len(batch)).cast(item.type)
            for item in self.schema
        ]
        return convert_arrow_table(pa.table(columns, self.schema.names)).set_axis(
            self.names, axis=1
        )


def _open_parquet_file(stream: object) -> pq.ParquetFile:
    # In nanoseconds, an INT96 timestamp after 2262 would overflow silently.
    return pq.ParquetFile(
        stream, pre_buffer=False, buffer_size=2**16, coerce_int96_timestamp_unit="us"
    )


def _list_files(location: str, context: ParseContext) -> list[tuple[str, str]]:
    """Return the URL of each data file, and its path below `location`."""
    filesystem, root = get_filesystem(location)
    base = location if is_url(location) else root  # a URL may name a host or a chain of protocols
    if (is_http_url(location) and not location.endswith("/")) or not filesystem.isdir(root):
        return [(base, "")]
    paths = [path.removeprefix(root.rstrip("/")) for path in sorted(filesystem.find(root))]
    if any(map(_TRANSACTION_LOG.search, paths)):
        raise InputError(
            f"{context.name}: a Delta Lake, Hudi or Iceberg table, whose files include deleted "
            "rows; export its current version as plain Parquet"
        )
    paths = [p for p in paths if p.lower().endswith(PARQUET_SUFFIXES) and not re.search("/[._]", p)]
    if not paths:
        raise ValueError("the directory has no .parquet file; name the table's own file")
    return [(base.rstrip("/") + path, path) for path in paths]


def _parse_hive_path(relative_path: str) -> dict[str, str | None]:
    """Return the values in directory names such as label=007, as strings."""
    pairs = (part.split("=", 1) for part in relative_path.split("/")[:-1] if "=" in part)
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
    }

"""A directory with one table for each descriptor, and labels.csv. Row n of each is item n."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError, suggest_choice
from manyfit.inputs.column import Column, ColumnKind
from manyfit.inputs.delimited import COMPRESSIONS
from manyfit.inputs.identifiers import has_identifier_name, is_row_counter
from manyfit.inputs.labeled_table import copy_identifiers
from manyfit.inputs.locations import TableLocation
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.row_hashing import hash_feature_rows
from manyfit.inputs.schema import TableSchema, infer_schema
from manyfit.inputs.strings import (
    convert_to_strings,
    normalize_spelling,
    normalize_whitespace,
    split_name,
)
from manyfit.inputs.tables import TABLE_FORMATS, open_table
from manyfit.inputs.targets import Task, check_target, parse_target, parse_target_like
from manyfit.inputs.type_inference import ExclusionReason
from manyfit.splits import apply_splitmix64

LABELS = "labels"
_LABEL_WORDS = {"label", "labels", "class", "target", "y"}


@dataclass(frozen=True)
class DescriptorTables:
    """The same items, described by several descriptors."""

    name: str  # of the directory
    tables: dict[str, NDArray[np.float32]]  # by descriptor; NaN for a missing value
    columns: dict[str, TableSchema]  # by descriptor; a model stores these to read new items
    files: dict[str, Path]
    labels: NDArray | None
    identifiers: pd.DataFrame
    keys: NDArray[np.uint64]  # a hash of each item's features
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: NDArray) -> Self:
        """Return the items at `positions`."""
        return replace(
            self,
            tables={name: table[positions] for name, table in self.tables.items()},
            labels=None if self.labels is None else self.labels[positions],
            identifiers=self.identifiers.iloc[positions],
            keys=self.keys[positions],
        )


def find_descriptor_files(directory: TableLocation) -> dict[str, Path]:
    """Return the tables directly inside `directory`, including the labels, by file stem."""
    suffixes = {suffix for table_format in TABLE_FORMATS for suffix in table_format.suffixes}
    files: dict[str, Path] = {}
    for file in sorted(Path(directory).iterdir()):
        path = Path(file.stem if file.suffix.lower() in COMPRESSIONS else file.name)
        if path.suffix.lower() in suffixes and file.name[0] not in ".~":
            is_labels = normalize_spelling(path.stem) == LABELS
            name = LABELS if is_labels else normalize_whitespace(path.stem)
            if files.setdefault(name, file) != file:
                raise InputError(f"{directory}: both {files[name].name} and {file.name}; keep one")
    return files


def read_descriptor_tables(
    directory: TableLocation,
    *,
    names: Sequence[str] | None = None,
    with_labels: bool = True,
    encoding: str | None = None,
    like: Mapping[str, TableSchema] | None = None,
    like_labels: NDArray | None = None,
) -> DescriptorTables:
    """Read the descriptors in `names`, or all, or those of `like` under their schemas.

    Labels take the spellings of `like_labels`, if that is given.
    """
    files, labels_file = _select_files(Path(directory), list(like) if like else names, with_labels)
    warnings: list[str] = []
    frames, contexts = {}, {}
    for name, file in (({LABELS: labels_file} if labels_file else {}) | files).items():
        reader = open_table(file, encoding=encoding, warn=warnings.append)
        if like and name in like:
            reader.find_names(column.name for column in like[name].used_columns)
        frames[file], contexts[file] = reader.read(keep_blank_rows=True), reader.context
    frames = _align_by_identifiers(_equalize_lengths(frames))

    tables, schemas, identifier_frames = {}, {}, []
    for name, file in files.items():
        frame, context = frames[file], contexts[file]
        schemas[name], X = (like[name], frame) if like else _infer_descriptor_schema(frame, context)
        tables[name] = _encode_one_hot(schemas[name], X, context)
        identifier_frames.append(copy_identifiers(frame, schemas[name].select_identifiers(frame)))
    labels, has_label = None, np.ones(len(identifier_frames[0]), bool)
    if labels_file:
        frame, context = frames[labels_file], contexts[labels_file]
        label_name = _find_label_column(frame, labels_file)
        if like_labels is None:
            target = parse_target(frame[label_name], context, Task.CLASSIFICATION)
        else:
            target = parse_target_like(frame[label_name], context, Task.CLASSIFICATION, like_labels)
        if not like:
            check_target(target, label_name, context)
        labels, has_label = target.y, target.is_present
        identifier_frames.insert(0, copy_identifiers(frame, frame.columns.drop(label_name)))
        if missing_count := int((~has_label).sum()):
            warnings.append(
                f"{labels_file}: {missing_count:,} items have no label and are left out"
            )
    identifiers = pd.concat([frame.reset_index(drop=True) for frame in identifier_frames], axis=1)
    hashes = [apply_splitmix64(hash_feature_rows(table)) for table in tables.values()]
    result = DescriptorTables(
        name=Path(directory).resolve().name,
        tables=tables,
        columns=schemas,
        files=files,
        labels=None,
        identifiers=identifiers.loc[:, ~identifiers.columns.duplicated()],
        keys=np.sum(hashes, axis=0, dtype=np.uint64),
        notes=tuple(_describe_schema(files[name], schema) for name, schema in schemas.items()),
        warnings=tuple(warnings),
    )
    return replace(
        result if has_label.all() else result.take(np.flatnonzero(has_label)), labels=labels
    )


def _select_files(
    directory: Path, names: Sequence[str] | None, with_labels: bool
) -> tuple[dict[str, Path], Path | None]:
    """Return the file of each descriptor, and that of the labels."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory; give one with a table per descriptor")
    files = find_descriptor_files(directory)
    labels_file = files.pop(LABELS, None)
    if with_labels and not labels_file:
        raise InputError(f"{directory / 'labels.csv'}: no such file; it gives each row's class")
    if not files:
        raise InputError(f"{directory}: no descriptor; add a CSV, Excel or Parquet table for each")
    files_by_key = {normalize_spelling(name): file for name, file in files.items()} | files
    selected = {}
    for name in names or files:
        if not (file := files_by_key.get(name) or files_by_key.get(normalize_spelling(name))):
            advice = suggest_choice(name, files)
            raise InputError(f"{directory / name}.csv: no such descriptor; {advice}")
        selected[name] = file
    return selected, labels_file if with_labels else None


def _infer_descriptor_schema(
    frame: pd.DataFrame, context: ParseContext
) -> tuple[TableSchema, pd.DataFrame]:
    """Infer a schema without text columns, for which a distance has no use."""
    schema, X = infer_schema(frame, context, exclude_row_counters=frame.shape[1] > 1)
    text_columns = {
        column.name: Column(
            column.name,
            ColumnKind.IDENTIFIER if column.is_key else ColumnKind.UNUSED,
            ExclusionReason.DESCRIPTOR_TEXT,
        )
        for column in schema.columns
        if column.kind == ColumnKind.TEXT
    }
    if len(text_columns) == len(schema.used_columns):
        raise InputError(
            f"{context.name}: only free text; a descriptor needs numbers or categories"
        )
    return replace(schema, columns=tuple(text_columns.get(c.name, c) for c in schema.columns)), X


def _encode_one_hot(
    schema: TableSchema, frame: pd.DataFrame, context: ParseContext
) -> NDArray[np.float32]:
    """Encode `frame`, with one indicator feature for each category."""
    features = schema.encode(frame, context)
    if not schema.category_counts.any():
        return features
    pairs = zip(features.T[:, :, None], schema.category_counts, strict=True)
    blocks = [values == np.arange(count) if count else values for values, count in pairs]
    return np.hstack(blocks, dtype=np.float32)


def _equalize_lengths(frames: dict[Path, pd.DataFrame]) -> dict[Path, pd.DataFrame]:
    """Require equal lengths. Blank rows are items only where the other tables need them to be."""
    trimmed = {file: frame.dropna(how="all") for file, frame in frames.items()}
    lengths = [len(frame) for frame in trimmed.values()]
    if len(set(map(len, frames.values()))) == 1:
        return frames
    expected = max(reversed(lengths), key=lengths.count)
    for file, frame in frames.items():
        if len(frame) == expected:
            trimmed[file] = frame
        elif len(trimmed[file]) != expected:
            raise InputError(
                f"{file}: {len(trimmed[file]):,} rows, but "
                f"{list(frames)[lengths.index(expected)].name} has {expected:,}; every table needs "
                "one row for each item, in the same order"
            )
    return trimmed


def _align_by_identifiers(frames: dict[Path, pd.DataFrame]) -> dict[Path, pd.DataFrame]:
    """Put the tables that share a unique identifier column in the order of the first."""
    references: dict[str, tuple[Path, pd.Index]] = {}
    aligned = dict(frames)
    for file, frame in frames.items():
        for name in filter(has_identifier_name, frame):
            identifiers = pd.Index(convert_to_strings(aligned[file][name]).str.strip())
            if name.startswith("Unnamed: ") or identifiers.has_duplicates:
                continue
            reference_file, order = references.setdefault(
                normalize_spelling(name), (file, identifiers)
            )
            if ((positions := identifiers.get_indexer(order)) < 0).any():
                raise InputError(
                    f'{file}: no row whose "{name}" is "{order[positions.argmin()]}", '
                    f"as {reference_file.name} has"
                )
            aligned[file] = aligned[file].iloc[positions]
    return aligned


def _find_label_column(frame: pd.DataFrame, file: Path) -> str:
    partial_matches = [name for name in frame if _LABEL_WORDS.intersection(split_name(name))]
    exact_matches = [name for name in partial_matches if normalize_spelling(name) in _LABEL_WORDS]
    non_identifiers = [
        name
        for name in frame
        if not has_identifier_name(name)
        and not is_row_counter(pd.to_numeric(frame[name], errors="coerce"))
    ]
    for candidates in (list(frame), exact_matches, partial_matches, non_identifiers):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(f'{file}: cannot tell which column holds the classes; name it "label"')


def _describe_schema(file: Path, schema: TableSchema) -> str:
    kind_counts = Counter(column.kind for column in schema.used_columns).most_common()
    used = ", ".join(f"{count:,} read as {kind}" for kind, count in kind_counts)
    excluded = ", ".join(f'"{c.name}" ({c.reason})' for c in schema.columns if not c.is_used)
    return f"Columns of {file.name}: {used}{'; left out: ' * bool(excluded)}{excluded}."

"""Encoding a model as a JSON tree and one buffer of array bytes, and decoding it again.

JSON scalars and lists represent themselves. Any other node is an object whose "is" key names its
node type. An array or model that occurs twice is written once and then referenced by its index.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.serialization import third_party
from manyfit.serialization.migrations import migrate_record, skops_archives
from manyfit.serialization.probe import Probe, create_probe
from manyfit.serialization.registry import Record, find_stored_type, instantiate_records

ALIGNMENT = 64  # bytes: one cache line, and the widest SIMD register
PLAIN_DTYPE_KINDS = "biufUSMm"  # dtypes whose bytes contain no pointers


class TreeEncoder:
    """Encodes a model as a tree, and collects the byte `chunks` that the tree refers to."""

    def __init__(self) -> None:
        self.chunks: list[bytes | memoryview] = []
        self.byte_count = 0
        self._encoded: dict[int, tuple[int, object]] = {}  # the reference keeps each id unique

    def encode_value(self, value: Any) -> Any:
        """Return the node for `value`."""
        match value:
            case np.generic():
                return {"is": "scalar", "of": self.encode_value(np.asarray(value))}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode_value(item) for item in value]
            case tuple():
                return {"is": "tuple", "of": self.encode_value(list(value))}
            case dict():
                pairs = [list(pair) for pair in value.items()]
                return {"is": "dict", "of": self.encode_value(pairs)}
            case slice() | range():
                bounds = [value.start, value.stop, value.step]
                return {"is": type(value).__name__, "of": self.encode_value(bounds)}
            case np.random.RandomState():
                return {"is": "random state", "of": self.encode_value(value.get_state())}
        if id(value) in self._encoded:
            return {"is": "same", "of": self._encoded[id(value)][0]}
        node = self._encode_object(value)
        self._encoded[id(value)] = (len(self._encoded), value)
        return node

    def _encode_object(self, value: Any) -> dict[str, Any]:
        cls: type = type(value)
        if stored_type := find_stored_type(cls):
            fields = stored_type.get_fields(value)
            nodes = {name: self.encode_value(field) for name, field in fields.items()}
            return {"is": "model", "kind": stored_type.name, "of": nodes}
        if hasattr(value, "get_params"):
            return self._encode_third_party(value)
        if not hasattr(value, "__array__"):
            name = getattr(value, "__qualname__", cls.__qualname__)
            raise InputError(
                f'cannot save "{name}": a model file contains data, never code; '
                "use a built-in metric or estimator instead"
            )
        array = np.asarray(value)
        shape = list(array.shape)
        if array.dtype.kind not in PLAIN_DTYPE_KINDS:
            items = self.encode_value(array.ravel().tolist())
            return {"is": "objects", "shape": shape, "of": items}
        span = self._append_bytes(array.ravel().view(np.uint8).data)
        return {"is": "array", "dtype": array.dtype.str, "shape": shape, "at": span}

    def _encode_third_party(self, estimator: Any) -> dict[str, Any]:
        archive, nested_objects = third_party.dump_estimator(estimator)
        probe = create_probe(estimator)
        return {
            "is": "foreign",
            "libraries": third_party.get_library_versions(estimator),
            "at": self._append_bytes(archive),
            "nested": self.encode_value(nested_objects),
            "probe": self.encode_value(probe and vars(probe)),
        }

    def _append_bytes(self, data: bytes | memoryview) -> list[int]:
        padding = bytes(-self.byte_count % ALIGNMENT)
        start = self.byte_count + len(padding)
        self.chunks += [padding, data]
        self.byte_count = start + len(data)
        return [start, self.byte_count]


class TreeDecoder:
    """Decodes a tree into records of the current format version. Arrays are views of `buffer`."""

    def __init__(self, buffer: NDArray[np.uint8], version: int, trusted: Collection[str]) -> None:
        self._buffer = buffer
        self._version = version
        self._trusted = trusted
        self._decoded: list[Any] = []

    def decode_node(self, node: Any) -> Any:
        """Return the value of `node`, with a `Record` for each registered object."""
        match node:
            case list():
                return [self.decode_node(item) for item in node]
            case {"is": "scalar", "of": array}:
                return self.decode_node(array)[()]
            case {"is": "tuple" | "dict" as name, "of": list(items)}:
                return (tuple if name == "tuple" else dict)(self.decode_node(items))
            case {"is": "slice" | "range" as name, "of": list(bounds)}:
                return (slice if name == "slice" else range)(*self.decode_node(bounds))
            case {"is": "random state", "of": state}:
                random_state = np.random.RandomState()
                random_state.set_state(self.decode_node(state))
                return random_state
            case {"is": "same", "of": int(index)}:
                return self._decoded[index]
            case dict():
                self._decoded.append(value := self._decode_object(node))
                return value
        return node

    def _decode_object(self, node: dict[str, Any]) -> Any:
        match node:
            case {"is": "model", "kind": str(type_name), "of": dict(nodes)}:
                fields = {name: self.decode_node(field) for name, field in nodes.items()}
                return migrate_record(Record(type_name, fields), self._version)
            case {"is": "foreign", "libraries": dict(libraries), "at": [start, stop]}:
                return self._decode_third_party(node, self._buffer[start:stop].tobytes(), libraries)
            case {"is": "objects", "shape": shape, "of": list(items)}:
                return np.fromiter(self.decode_node(items), object, len(items)).reshape(shape)
            case {"is": "array", "dtype": str(dtype), "shape": shape, "at": [start, stop]} if (
                np.dtype(dtype).kind in PLAIN_DTYPE_KINDS
            ):
                return self._buffer[start:stop].view(dtype).reshape(shape)
        raise ValueError(f"unknown node type {node.get('is')!r}")

    def _decode_third_party(
        self, node: dict[str, Any], archive: bytes, libraries: dict[str, str]
    ) -> Any:
        if self._version == 1:
            archive = skops_archives.upgrade_archive(archive)
            estimator = third_party.load_estimator(archive, libraries, self._trusted)
            return skops_archives.convert_dicts_to_objects(estimator)
        estimator = third_party.load_estimator(archive, libraries, self._trusted)
        nested_objects = instantiate_records(self.decode_node(node["nested"]), {})
        estimator = third_party.resolve_references(estimator, nested_objects)
        if probe_fields := self.decode_node(node["probe"]):
            third_party.verify_probe(estimator, Probe(**probe_fields), libraries)
        return estimator

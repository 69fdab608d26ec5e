"""Upgrading the skops archives of format 1.

Format 1 left nested manyfit objects to skops, which stored them under that release's module paths
and attribute names. They are read as dicts and converted to records, so no such module is imported.
"""

import json
from io import BytesIO
from typing import Any
from zipfile import ZipFile

from manyfit.serialization.migrations import migrate_record
from manyfit.serialization.migrations.scikit_learn import upgrade_tree_node
from manyfit.serialization.object_graph import replace_objects
from manyfit.serialization.registry import Record, instantiate_records

_SCHEMA_ENTRY = "schema.json"
_TYPE_KEY = "manyfit_type"


def upgrade_archive(archive: bytes) -> bytes:
    """Return `archive` with current trees, and each manyfit object as a dict of its attributes."""
    with ZipFile(BytesIO(archive)) as source:
        entries = {name: source.read(name) for name in source.namelist()}

    def upgrade_node(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("__loader__") == "TreeNode":
            upgrade_tree_node(node, entries)
        return _convert_object_to_dict(node)

    schema = json.loads(entries[_SCHEMA_ENTRY], object_hook=upgrade_node)
    entries[_SCHEMA_ENTRY] = json.dumps(schema).encode()
    with ZipFile(upgraded := BytesIO(), "w") as target:
        for name, content in entries.items():
            target.writestr(name, content)
    return upgraded.getvalue()


def convert_dicts_to_objects(estimator: Any) -> Any:
    """Return `estimator` with each object dict of `upgrade_archive` migrated and instantiated."""

    def create_record(state: dict[str, Any]) -> Record:
        fields = {
            name: create_records(value)
            for name, value in state.items()
            if name != _TYPE_KEY and not name.startswith("_")  # private attributes were caches
        }
        return migrate_record(Record(state[_TYPE_KEY], fields), 1)

    def create_records(value: Any) -> Any:
        return replace_objects(value, _is_object, convert_object)

    def convert_object(value: Any) -> Any:
        # A third-party estimator is opaque to its parent's migration, so it holds no records.
        return create_record(value) if type(value) is dict else convert_dicts_to_objects(value)

    return replace_objects(
        estimator, _is_converted_object, lambda state: instantiate_records(create_record(state), {})
    )


def _is_object(value: Any) -> bool:
    return _is_converted_object(value) or hasattr(value, "get_params")


def _is_converted_object(value: Any) -> bool:
    return type(value) is dict and _TYPE_KEY in value


def _convert_object_to_dict(node: dict[str, Any]) -> dict[str, Any]:
    match node:
        case {"__loader__": "ObjectNode", "__module__": str(module), "__class__": class_name} if (
            module.startswith("manyfit.")
        ):
            # "manyfit.nets.estimators" and "MLPRegressor" give the type name "nets.MLPRegressor".
            type_name = json.dumps(f"{module.split('.')[1]}.{class_name}")
            state = node["content"]  # a DictNode, or a JSON null if there were no attributes
            attributes = state["content"] if state["__loader__"] == "DictNode" else {}
            content = attributes | {_TYPE_KEY: _create_node("JsonNode", "str", type_name)}
            key_types = [_create_node("TypeNode", "str", None)] * len(content)
            return _create_node("DictNode", "dict", content) | {
                "key_types": _create_node("ListNode", "list", key_types),
                "__id__": node["__id__"],
            }
    return node


def _create_node(loader: str, class_name: str, content: Any) -> dict[str, Any]:
    names = {"__loader__": loader, "__module__": "builtins", "__class__": class_name}
    return names | {"content": content}

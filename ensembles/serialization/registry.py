"""The types that a model file may contain. No other class is imported or built from a file.

Each table in `types/*.toml` is named after a stable type name, and has these keys:

- `class`: "module:Class", imported on first use.
- `fields`: the stable names of the stored fields.
- `attributes` (optional): field name -> attribute name, where the two differ.
- `not_saved` (optional): an estimator's fields that load if a file has them, but are not written.
- `saved_without_code` (optional): parameters only `fit` uses; a callable is saved as None.

Moving or renaming a class or an attribute changes only `class` or `attributes`. Any other change
needs a new format version and a migration.
"""

import tomllib
from dataclasses import dataclass, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


@dataclass(eq=False)
class Record:
    """A stored object, independent of the class that implements it."""

    type_name: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class StoredType:
    """The mapping between a class and its records."""

    name: str
    class_path: str
    attributes: dict[str, str]  # field name -> attribute name
    unsaved_fields: frozenset[str]
    fields_without_code: frozenset[str]

    def get_fields(self, instance: object) -> dict[str, Any]:
        """Return the field values of `instance`. Fitted attributes that it lacks are omitted."""
        state = vars(instance)
        for name in state.keys() - self.attributes.values():
            is_cache = isinstance(getattr(type(instance), name, None), cached_property)
            if not (is_cache or name.startswith("_")):
                raise TypeError(f'the attribute "{name}" is not a registered field of {self.name}')
        return {
            field: None
            if field in self.fields_without_code and callable(state[name])
            else state[name]
            for field, name in self.attributes.items()
            if name in state and field not in self.unsaved_fields
        }

    def create_instance(self, fields: dict[str, Any]) -> Any:
        """Create an instance from field values, without calling `__init__`."""
        instance = object.__new__(resolve_name(self.class_path))
        if unknown := fields.keys() - self.attributes.keys():
            raise ValueError(f"{self.name} has no field {min(unknown)!r}")
        if is_dataclass(instance) and (missing := self.attributes.keys() - fields.keys()):
            raise ValueError(f"{self.name} lacks the field {min(missing)!r}")
        vars(instance).update({self.attributes[field]: value for field, value in fields.items()})
        return instance


@cache
def load_registry() -> dict[str, StoredType]:
    """Return every stored type, by its stable name."""
    registry = {}
    for path in sorted(Path(__file__).with_name("types").glob("*.toml")):
        for name, table in tomllib.loads(path.read_text("utf-8")).items():
            renamed, unsaved = table.get("attributes", {}), table.get("not_saved", [])
            attributes = {
                field: renamed.get(field, field) for field in [*table["fields"], *unsaved]
            }
            without_code = frozenset(table.get("saved_without_code", []))
            registry[name] = StoredType(
                name, table["class"], attributes, frozenset(unsaved), without_code
            )
    return registry


@cache
def find_stored_type(cls: type) -> StoredType | None:
    """Return the stored type of exactly `cls`, or None if it is not registered."""
    class_path = f"{cls.__module__}:{cls.__qualname__}"
    return next((item for item in load_registry().values() if item.class_path == class_path), None)


def instantiate_records(value: Any, instances: dict[Record, Any]) -> Any:
    """Replace each `Record` in `value` by its object. `instances` memoizes shared records."""
    match value:
        case Record(type_name, fields):
            if value not in instances:
                if type_name not in load_registry():
                    raise ValueError(f"unknown type {type_name!r}")
                fields = instantiate_records(fields, instances)
                instances[value] = load_registry()[type_name].create_instance(fields)
            return instances[value]
        case list() | tuple():
            return type(value)(instantiate_records(item, instances) for item in value)
        case dict():
            return {key: instantiate_records(item, instances) for key, item in value.items()}
    return value

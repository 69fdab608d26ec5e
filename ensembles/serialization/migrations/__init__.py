"""Migrations from each format version to the next.

The package `version_N` upgrades the records of format N to format N + 1. Each of its modules
defines `MIGRATIONS`, a dict from a type name to a function that modifies such a record in place.
A record's children are migrated before it.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from manyfit.serialization.registry import Record

FORMAT_VERSION = 2


def migrate_record(record: Record, version: int) -> Record:
    """Upgrade `record` in place from format `version` to `FORMAT_VERSION`, and return it."""
    for source_version in range(version, FORMAT_VERSION):
        if migration := _load_migrations(source_version).get(record.type_name):
            migration(record)
    return record


@cache
def _load_migrations(version: int) -> dict[str, Callable[[Record], None]]:
    package = import_module(f"{__name__}.version_{version}")
    migrations: dict[str, Callable[[Record], None]] = {}
    for module in iter_modules(package.__path__, f"{package.__name__}."):
        added = import_module(module.name).MIGRATIONS
        if duplicates := migrations.keys() & added.keys():
            raise RuntimeError(f"{module.name} repeats the migration of {min(duplicates)}")
        migrations.update(added)
    return migrations

"""Serializing the local Prefect server's SQLite transactions.

This is the only module that extends Prefect's server internals. A deferred transaction that reads
before it writes fails at once with "database is locked" if another is writing. Without this module,
one of two commands that start together on one MANYFIT_HOME sometimes gets status 503 and fails.
"""

from pathlib import Path
from typing import Any

from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config


class ImmediateTransactionConfiguration(AioSqliteConfiguration):
    """Takes the write lock when a transaction begins, so that writers wait for each other."""

    def begin_transaction(self, session: Any, with_for_update: bool = False) -> Any:
        return super().begin_transaction(session, with_for_update=True)


def use_immediate_transactions(database: Path) -> None:
    """Configure this process's Prefect server to use `database` with immediate transactions."""
    url = f"sqlite+aiosqlite:///{database}"
    set_database_config(ImmediateTransactionConfiguration(connection_url=url))

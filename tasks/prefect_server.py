"""The process of the local Prefect server. `tasks.server` starts it on a listening socket."""

import gc
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path
lazy import uvicorn
lazy from prefect.server.api.server import create_app  # reads the settings on import

from manyfit.atomic import write_atomically
from manyfit.tasks.server import CLIENT_LOCK, LIFECYCLE_LOCK, PROCESS_LOCK, stop_if_unused
lazy from manyfit.tasks.sqlite_locking import use_immediate_transactions

SETTINGS = {
    "SERVER_ANALYTICS_ENABLED": "false",
    "SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "SERVER_DATABASE_MIGRATE_ON_START": "false",  # see `_migrate_database`
    "SERVER_REGISTER_BLOCKS_ON_START": "false",
    "SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.2",
    "SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",  # keeps up with intervals of a few seconds
}
IDLE_POLL_SECONDS = 0.5


def run_server(listener: socket.socket, directory: Path) -> None:
    """Serve until `stop_if_unused` finds no client."""
    gc.disable()  # the imports create no garbage, and collections would take a third of their time
    settings = SETTINGS | {
        "HOME": str(directory),
        "SERVER_UI_API_URL": "/api",
        "SERVER_UI_STATIC_DIRECTORY": str(directory / "ui"),
        "SERVER_API_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{listener.getsockname()[1]}",
    }
    os.environ.update({f"PREFECT_{name}": value for name, value in settings.items()})
    threading.Thread(target=_stop_when_idle, daemon=True).start()
    _migrate_database(directory / "prefect.db")
    use_immediate_transactions(directory / "prefect.db")
    app = create_app()
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([listener])


def _stop_when_idle() -> None:
    # The server also exits if MANYFIT_HOME is being deleted, and must not create its locks again.
    # Relative paths still refer to the deleted directory if another has taken its name.
    lock_paths = [Path(name) for name in (CLIENT_LOCK, PROCESS_LOCK, LIFECYCLE_LOCK)]
    with suppress(OSError):
        while all(path.exists() for path in lock_paths) and not stop_if_unused(Path()):
            time.sleep(IDLE_POLL_SECONDS)
    os._exit(0)


def _migrate_database(database: Path) -> None:
    """Migrate once for each Prefect version, on a copy, as the process may be killed at any time.

    A new MANYFIT_HOME starts from a cached empty database.
    """
    prefect_version, version_path = version("prefect"), database.with_name("prefect-version")
    template = user_cache_path("manyfit") / f"empty-prefect-{prefect_version}.db"
    is_new = not database.exists()
    if is_new and template.exists():
        _copy_database(template, database)
    elif is_new or not version_path.exists() or version_path.read_text() != prefect_version:
        copy = database.with_name("migrating") / database.name
        shutil.rmtree(copy.parent, ignore_errors=True)
        copy.parent.mkdir()
        if not is_new:
            _copy_database(database, copy)
        subprocess.run(
            [sys.executable, "-P", "-m", "prefect", "server", "database", "upgrade", "--yes"],
            env=os.environ | {"PREFECT_HOME": str(copy.parent)},
            check=True,
        )
        _copy_database(copy, database)
        if is_new:
            with suppress(OSError, sqlite3.Error):
                _copy_database(copy, template)
        shutil.rmtree(copy.parent)
    version_path.write_text(prefect_version)


def _copy_database(source: Path, destination: Path) -> None:
    with (
        write_atomically(destination) as temporary_path,
        closing(sqlite3.connect(source)) as connection,
    ):
        connection.execute("VACUUM INTO ?", [str(temporary_path)])


if __name__ == "__main__":
    run_server(socket.socket(fileno=int(sys.argv[1])), Path.cwd())

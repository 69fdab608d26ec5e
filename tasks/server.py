"""Selecting a Prefect server: the user's own, or else one shared by the commands on a MANYFIT_HOME.

Three file locks coordinate the shared server. Each client holds `users`, and the server process
holds `running`. `door` is held while a client joins or the server stops, so that no client joins a
server that is stopping. Commands of earlier releases use the same file names.

The server stops when it has no clients, and the deadline of `LocalServer.keep_alive` has passed.
"""

import fcntl
import math
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

lazy from prefect.settings import get_current_settings

from manyfit.atomic import write_atomically
from manyfit.tasks.environment import read_seconds_variable
from manyfit.tasks.errors import ServiceError
from manyfit.tasks.paths import get_home_directory, is_locked, lock_path

CLIENT_LOCK, PROCESS_LOCK, LIFECYCLE_LOCK = "users", "running", "door"
ADDRESS_FILE, LOG_FILE = "address", "server.log"  # the address file holds "URL PID"
DEADLINE_FILE = "keep-alive"  # in `time.monotonic()` seconds, which all processes share
DEFAULT_IDLE_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class LocalServer:
    """The shared server. It accepts connections at once, and responds when it has started."""

    url: str
    password: str  # "user:password", as Prefect's login page expects it
    directory: Path

    @property
    def log_path(self) -> Path:
        return self.directory / LOG_FILE

    def keep_alive(self, seconds: float) -> None:
        """Keep the server running for `seconds`, so that the next command need not start it."""
        with suppress(OSError), lock_path(self.directory / LIFECYCLE_LOCK):
            (self.directory / DEADLINE_FILE).write_text(str(time.monotonic() + seconds))

    def restart_if_stopped(self) -> None:
        """Start the server again at the same URL if its process has exited."""
        with lock_path(self.directory / LIFECYCLE_LOCK):
            if not is_locked(self.directory / PROCESS_LOCK):
                _start_process(self.directory)
            if _read_address(self.directory)[0] != self.url:
                raise ServiceError(
                    f"the local Prefect server stopped, and another process took {self.url}."
                )


def get_idle_timeout() -> float:
    """Return the number of seconds for which the server outlives a successful job's command."""
    return read_seconds_variable("MANYFIT_SERVER_IDLE", DEFAULT_IDLE_TIMEOUT_SECONDS)


@contextmanager
def start_local_server() -> Iterator[LocalServer | None]:
    """Join or start the shared server without waiting for it. Yield None if the user has one."""
    if _is_server_configured():
        yield None
        return
    directory = get_home_directory("server")
    try:
        with ExitStack() as exit_stack:
            with lock_path(directory / LIFECYCLE_LOCK):
                exit_stack.enter_context(lock_path(directory / CLIENT_LOCK, fcntl.LOCK_SH))
                if not is_locked(directory / PROCESS_LOCK):
                    _start_process(directory)
                url, _ = _read_address(directory)
            yield LocalServer(url, _get_password(directory), directory)
    finally:
        stop_if_unused(directory)


def stop_if_unused(directory: Path) -> bool:
    """Kill the server if it has no clients and is not kept alive. Return whether that is so.

    Its database commits every request, so nothing is lost.
    """
    with lock_path(directory / LIFECYCLE_LOCK):
        if is_locked(directory / CLIENT_LOCK) or time.monotonic() < _read_deadline(directory):
            return False
        if is_locked(directory / PROCESS_LOCK):
            with suppress(ProcessLookupError):
                os.kill(_read_address(directory)[1], signal.SIGKILL)
            while is_locked(directory / PROCESS_LOCK):
                time.sleep(0.005)
        return True


def _is_server_configured() -> bool:
    """Import Prefect only if a setting may exist: the import would delay the server's start."""
    prefect_home = Path(os.environ.get("PREFECT_HOME", "~/.prefect"))
    profiles_path = os.environ.get("PREFECT_PROFILES_PATH", prefect_home / "profiles.toml")
    names = (profiles_path, ".env", "prefect.toml", "pyproject.toml")
    paths = [Path(name).expanduser() for name in names]
    may_be_configured = (
        "prefect" in sys.modules
        or {"PREFECT_API_URL", "PREFECT_PROFILE"} & set(os.environ)
        or any(path.is_file() and b"url" in path.read_bytes().lower() for path in paths)
    )
    return bool(may_be_configured and get_current_settings().api.url)


def _get_password(directory: Path) -> str:
    path = directory / "password"
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.touch(0o600)
            temporary_path.write_text(f"manyfit:{secrets.token_urlsafe(18)}")
    return path.read_text()


def _read_address(directory: Path) -> tuple[str, int]:
    url, process_id = (directory / ADDRESS_FILE).read_text().split()
    return url, int(process_id)


def _read_deadline(directory: Path) -> float:
    with suppress(FileNotFoundError, ValueError):
        return float((directory / DEADLINE_FILE).read_text())
    return -math.inf


def _open_listener(directory: Path) -> socket.socket:
    """Prefer the previous port, at which the clients of a crashed server reconnect."""
    with suppress(OSError, ValueError):
        return socket.create_server(("127.0.0.1", urlsplit(_read_address(directory)[0]).port))
    return socket.create_server(("127.0.0.1", 0))


def _start_process(directory: Path) -> None:
    (directory / DEADLINE_FILE).unlink(missing_ok=True)  # it may precede a reboot
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PREFECT")
    }
    with (
        _open_listener(directory) as listener,
        lock_path(directory / PROCESS_LOCK) as lock_descriptor,
        (directory / LOG_FILE).open("w") as log,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "manyfit.tasks.prefect_server", str(listener.fileno())],
            env=environment | {"PREFECT_SERVER_API_AUTH_STRING": _get_password(directory)},
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=(listener.fileno(), lock_descriptor),
            start_new_session=True,  # after Ctrl-C, the command must still record its final state
        )
    (directory / ADDRESS_FILE).write_text(f"{url} {process.pid}")
    threading.Thread(target=process.wait, daemon=True).start()  # it may outlive the caller

"""Running commands in subprocesses, as users do."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import psutil

BIN = Path(sys.executable).parent


class Command:
    """A running program. Leaving the `with` block kills it and its descendants."""

    def __init__(self, directory, *arguments, environment=None, **options):
        self._marker = uuid4().hex
        self._log = directory / f"{self._marker}.log"
        variables = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "TEST_MARKER": self._marker}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [str(argument) for argument in arguments],
                cwd=directory,
                env=os.environ | variables | (environment or {}),
                stdout=log,
                stderr=log,
                **options,
            )

    @property
    def output(self):
        return self._log.read_text()

    def has_printed(self, text):
        """Return whether `text` is in the output. Fail if the process has exited without it."""
        has_exited = self.process.poll() is not None
        assert text in self.output or not has_exited, self.output
        return text in self.output

    def wait(self):
        return self.process.wait(300)

    def list_processes(self):
        """Return the process and its running descendants."""
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARKER") == self._marker:
                    processes.append(process)
        return processes

    def find_process(self, text):
        """Return the one descendant whose command line contains `text`."""
        (process,) = [child for child in self.list_processes() if text in " ".join(child.cmdline())]
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.list_processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.kill()
        self.process.wait()
        print(self.output)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]

"""The `manyfit` command."""

import os
import signal
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError

from manyfit.errors import InputError
from manyfit.tasks.errors import ExecutionError, ServiceError
from manyfit.urls import redact_urls
from manyfit.version import __version__

# "module:function". A module is imported when its command is called, so that startup is fast.
COMMANDS = {
    "training:bag": "Train a bagged ensemble on a table.",
    "training:boost": "Boost SVMs on a directory of images or of descriptor tables.",
    "training:compare": "Compare the methods of combining descriptors.",
    "training:regions": "Compute a table of features for region hypotheses, and score them.",
    "predicting:predict": "Apply a model to new rows or images.",
    "deploying:serve": "Serve a model's predictions over HTTP.",
    "deploying:export": "Convert a bag to an ONNX graph.",
    "training:run": "Run the job in a TOML file.",
    "operations:schedule": "Run the job in a TOML file on a schedule.",
    "operations:promote": "Make a run of a schedule the latest one.",
    "operations:ui": "Show past runs in the Prefect UI.",
    "demo:demo": "Run the bag and boost jobs on data that is already installed.",
    "maintenance:cache": "Show or clear the result cache.",
    "maintenance:compile": "Compile every kernel now, instead of on first use.",
}


def build_application() -> App:
    """Return the argument parser, with all commands."""
    app = App(
        name="manyfit",
        help="Train ensembles, and see why they work.",
        version=__version__,
        help_format="plaintext",
        result_action="return_value",
    )
    for index, (target, summary) in enumerate(COMMANDS.items()):
        name = target.partition(":")[2]
        app.command(f"manyfit.flows.commands.{target}", name=name, help=summary, sort_key=index)
    return app


def execute(arguments: list[str]) -> int:
    """Run a command. Return 0 on success, 2 for invalid input or usage, and otherwise 1."""
    try:
        build_application()(arguments, print_error=False, exit_on_error=False)
    except (CycloptsError, InputError) as error:
        return _report_error(error, 2)
    except (ServiceError, ExecutionError, OSError, MemoryError) as error:
        return _report_error(str(error) or "out of memory", 1)
    except KeyboardInterrupt, SystemExit:
        return _report_error("interrupted.", 1)
    return 0


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = execute(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # everything is saved and sent; interpreter shutdown would add a second


def _report_error(error: object, status: int) -> int:
    print(redact_urls(f"manyfit: {error}"), file=sys.stderr)
    return status

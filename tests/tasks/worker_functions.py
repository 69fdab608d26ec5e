"""Task functions for the executor's tests. Workers import them, so this is not a test module."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np

from manyfit.errors import InputError
from manyfit.parallel import raise_if_cancelled


class UnpicklingRecorder:
    """Appends to the file `unpickled-PID` in `directory` whenever a process unpickles it."""

    def __init__(self, directory):
        self.directory = directory

    def __setstate__(self, state):
        self.directory = state["directory"]
        with Path(self.directory, f"unpickled-{os.getpid()}").open("a") as file:
            file.write("x")


@dataclass
class Block:
    values: np.ndarray
    recorder: UnpicklingRecorder


def make_block(directory, item):
    """Return 1,000 copies of `item`, and record the call as a file in `directory`."""
    Path(directory, f"computed-{item}-{uuid4().hex}").touch()
    return Block(np.full(1000, float(item)), UnpicklingRecorder(directory))


def add_blocks(blocks):
    return Block(sum(block.values for block in blocks), blocks[0].recorder)


def multiply_block(block, item):
    return block.values[0] * (item.values[0] if isinstance(item, Block) else item)


def reject_input():
    raise InputError("the input is invalid")


def compute_square(shared, item):
    time.sleep(0.05)
    return item**2


def raise_on_three(shared, item):
    return 1 / (item - 3)


def exit_on_three(shared, item):
    if item == 3:
        os._exit(1)
    return item


def run_until_cancelled(directory, item):
    """Item 0 returns once another item has started. The others run until they are cancelled."""
    if item == 0:
        while not list(Path(directory).glob("started-*")):
            time.sleep(0.02)
        return 0
    Path(directory, f"started-{item}").touch()
    try:
        while True:
            raise_if_cancelled()
            time.sleep(0.02)
    finally:
        Path(directory, f"stopped-{item}").touch()

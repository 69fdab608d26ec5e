"""The kernel cache, tested in subprocesses on a minimal copy of the package."""

import shutil
import subprocess
import sys

import pytest

from manyfit import jit, source_hash

INLINED_SOURCE = """
from manyfit.jit import compile_inline

@compile_inline
def get_offset():
    return {offset}
"""
KERNEL_SOURCE = """
from manyfit.inlined import get_offset
from manyfit.jit import compile_kernel

@compile_kernel
def add_offset(value):
    return value + get_offset()
"""
PROGRAM = """
from manyfit.kernel import add_offset
print(add_offset(10), "cached" if add_offset.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    (directory := tmp_path / "manyfit").mkdir()
    (directory / "__init__.py").touch()
    for module in (jit, source_hash):
        shutil.copy(module.__file__, directory)
    (directory / "kernel.py").write_text(KERNEL_SOURCE)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return directory


def test_concurrent_processes_compile_a_kernel_once(package):
    (package / "inlined.py").write_text(INLINED_SOURCE.format(offset=1))
    command = [sys.executable, "-c", PROGRAM]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [process.communicate()[0].strip() for process in processes]
    assert sorted(outputs) == ["11 cached", "11 compiled"]


def test_cache_is_invalidated_by_an_imported_file_and_by_no_other(package):
    def run_kernel(offset):
        (package / "inlined.py").write_text(INLINED_SOURCE.format(offset=offset))
        shutil.rmtree(package / "__pycache__", ignore_errors=True)  # keyed by whole seconds
        return subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).strip()

    assert run_kernel(offset=1) == "11 compiled"
    (package / "unrelated.py").write_text("VALUE = 1")
    assert run_kernel(offset=1) == "11 cached"
    assert run_kernel(offset=2) == "12 compiled"

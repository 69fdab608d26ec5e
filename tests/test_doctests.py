"""The examples in the source's docstrings, run under the modules' installed names."""

import doctest
from importlib import import_module

import pytest

from tests.source_files import MODULE_PATHS

MODULE_NAMES = [name for name, path in MODULE_PATHS.items() if b">>> " in path.read_bytes()]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstring_examples(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.testmod(import_module(module_name), optionflags=flags, verbose=False)
    assert results.failed == 0  # doctest prints each failure

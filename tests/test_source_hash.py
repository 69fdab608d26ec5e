import sys

from manyfit.source_hash import _scan_module, hash_module_source
from tests.source_files import MODULE_PATHS, list_imports


def test_libraries_include_lazy_and_transitive_imports_but_not_the_standard_library():
    assert hash_module_source("manyfit.errors").libraries == set()
    assert hash_module_source("manyfit.parallel").libraries >= {"joblib", "threadpoolctl"}
    assert "skops" in hash_module_source("manyfit.serialization.file").libraries


def test_scanner_finds_every_import_that_the_parser_finds():
    """The scanner is a regular expression, so the source must avoid the forms that it misses."""
    missed = {
        (name, imported)
        for name, path in MODULE_PATHS.items()
        for imported in list_imports(path) - {*_scan_module(name)[1]}
        if imported.partition(".")[0] not in sys.stdlib_module_names
    }
    assert missed == set()

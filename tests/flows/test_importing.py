"""Lazy imports inside libraries, tested in a new interpreter."""

import subprocess
import sys

PROGRAM = """
import sys
from manyfit.flows.importing import preload_libraries

preload_libraries()
import manyfit.flows.bagging
print("scipy.stats" in sys.modules, sys.get_lazy_imports())

packages = ("sklearn", "scipy.optimize", "prefect")
for module in [module for name, module in sys.modules.items() if name.startswith(packages)]:
    for name, value in list(vars(module).items()):
        if type(value).__name__ == "lazy_import":
            getattr(module, name)
print("scipy.stats" in sys.modules)
"""


def test_unused_imports_are_deferred_and_all_can_be_resolved():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert output.split() == ["False", "normal", "True"]

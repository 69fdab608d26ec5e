"""The modules of the installed package, for tests that inspect the source."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORIES = {"manyfit": "ensembles", "manyfit.tasks": "tasks", "manyfit.flows": "flows"}

# installed module name -> source file
MODULE_PATHS = {
    ".".join([package, *path.relative_to(ROOT / directory).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for package, directory in PACKAGE_DIRECTORIES.items()
    for path in sorted((ROOT / directory).rglob("*.py"))
}


def list_imports(path):
    """Return the modules that the file at `path` imports, including manyfit's submodules."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add("." * node.level + (node.module or ""))
            names |= {f"{node.module}.{alias.name}" for alias in node.names} & MODULE_PATHS.keys()
    return names

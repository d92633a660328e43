"""What import-linter's contracts cannot say."""

import ast
import importlib
import inspect
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import turnlog


def test_no_module_is_in_an_import_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("turnlog", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names the cycle
    assert order.index("turnlog.actors.worker") < order.index("turnlog.session") < order.index("turnlog.engine")


def test_no_front_end_reaches_the_runtime_through_the_engine():
    root = Path(turnlog.__file__).parent
    files = [path for package in ("cli", "chat", "protocol", "daemon") for path in (root / package).rglob("*.py")]
    uses = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in files
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr in ("runtime", "lifecycle")
    ]
    assert files and not uses


@pytest.mark.parametrize("name", ["turnlog", "turnlog.audit", "turnlog.daemon", "turnlog.testing"])
def test_type_checkers_see_the_names_that_load_lazily(name):
    package = importlib.import_module(name)
    block = next(node for node in ast.parse(Path(package.__file__).read_bytes()).body if isinstance(node, ast.If))
    typed = {alias.name: node.module for node in block.body for alias in node.names}
    assert sorted(typed) == dir(package)
    for export, module in typed.items():
        assert inspect.unwrap(getattr(package, export)) is inspect.unwrap(vars(importlib.import_module(module))[export])

"""What import-linter's contracts cannot say."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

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

"""Imports run one way, whether a statement makes them or a string."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import evostream

ROOT = Path(evostream.__file__).parent
# A package may import only those on the lines above its own. docs/architecture.md has the same order.
LAYERS = [
    {"limits", "rounding", "compiling", "packing", "binding"},
    {"gaussian"},
    {"core"},
    {"cluster"},
    {"anomaly"},
    {"engine"},
    {"monitor"},
    {"store"},
    {"models"},
    {"generators"},
    {"io"},
    {"report"},
    {"plot", "dask", "sklearn"},
    {"runner"},
    {"cli"},
    {"__main__"},
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}
BY_STRING = {"import_module", "resolve_name", "__import__"}


def module_of(name):
    """The module that a dotted name is in. The package's own public names stand for their homes."""
    first, *rest = name.replace(":", ".").removeprefix("evostream").lstrip(".").split(".")
    parts = [*evostream._HOMES.get(first, first).split("."), *rest]
    return next((found for n in range(len(parts), 0, -1) if (found := ".".join(parts[:n])) in FILES), None)


def imports_in(source, package=""):
    """The modules that are imported at any depth, or named by a string that is given to an importer."""
    tree, names = ast.parse(source), []
    called = [ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)]
    has_importer = any(name.rpartition(".")[2] in BY_STRING for name in called)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = f"evostream.{package}".rstrip(".").rsplit(".", node.level - 1)[:1] if node.level else []
            names += [".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "evostream":
            names.append(ast.unparse(node))
        elif has_importer and isinstance(node, ast.Constant) and isinstance(node.value, str):
            names += re.findall(r"^evostream[.:][\w.:]+$", node.value)
    return {module_of(name) for name in names if name.startswith("evostream")} - {None}


GRAPH = {
    module: imports_in(path.read_text("utf-8"), ".".join(path.relative_to(ROOT).parts[:-1]))
    for module, path in FILES.items()
}


@pytest.mark.parametrize(
    "source",
    [
        "from evostream.models.monitor import Monitor",
        "from evostream.models import monitor",
        "from ..models import monitor",
        "def later():\n    import evostream.models.monitor",
        "from evostream import Monitor",
        "import evostream\nevostream.Monitor()",
        "importlib.import_module('evostream.models.monitor')",
        "KINDS = {'monitor': 'evostream:Monitor'}\npkgutil.resolve_name(KINDS[kind])",
    ],
)
def test_every_way_to_import_is_seen(source):
    assert imports_in(source, "store") == {"models.monitor"}


def test_every_package_has_its_layer():
    assert {module.partition(".")[0] for module in FILES} <= RANKS.keys()


def test_a_package_imports_only_those_above_it():
    def is_allowed(own, other):
        return own == other or RANKS[other] < RANKS[own] or RANKS[other] == 0

    pairs = [(module, other) for module, imported in GRAPH.items() for other in imported]
    assert [pair for pair in pairs if not is_allowed(*(name.partition(".")[0] for name in pair))] == []


def test_the_store_knows_no_model():
    imported = {other for module in GRAPH if module.startswith("store") for other in GRAPH[module]}
    assert {other.partition(".")[0] for other in imported} == {"store"}


def test_no_modules_import_each_other():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(GRAPH)


def test_only_the_models_reach_into_a_model():
    outside = [path for module, path in FILES.items() if not module.startswith("models")]
    assert [path.name for path in outside if "._learner" in path.read_text("utf-8")] == []

"""Imports run one way."""

import ast
import graphlib
from pathlib import Path

import evostream

ROOT = Path(evostream.__file__).parent
# Each may import only those before it.
LAYERS = [
    {"limits", "rounding", "compiling", "packing", "binding"},
    {"gaussian"},
    {"core"},
    {"cluster"},
    {"anomaly"},
    {"engine"},
    {"monitor"},
    {"models"},
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imports():
    """For each module, those of the package that it imports, at any depth of nesting."""
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
    for module, path in files.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("evostream"):
                home = node.module.removeprefix("evostream").lstrip(".")
                found |= {home, *(f"{home}.{alias.name}".lstrip(".") for alias in node.names)}
        if not module.endswith("__init__"):
            yield module, found & files.keys()


def test_no_package_imports_one_above_it():
    for module, imported in imports():
        rank = RANKS.get(module.split(".")[0], len(LAYERS))
        assert all(RANKS.get(other.split(".")[0], len(LAYERS)) <= rank for other in imported), module


def test_there_is_no_circle_below_the_ways_in_and_out():
    graph = {module: imported for module, imported in imports() if module.split(".")[0] in RANKS}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_the_ways_in_and_out_use_public_names():
    for path in ROOT.rglob("*.py"):
        if path.relative_to(ROOT).parts[0] != "models":
            assert "._learner" not in path.read_text("utf-8"), path

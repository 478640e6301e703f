"""The package stays easy to find one's way in."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import mnlfa_lang

ROOT = Path(mnlfa_lang.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in ROOT.rglob("*.py")
}


def imported_modules(tree):
    """Wherever the import stands: also in a function, or under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


def test_no_import_is_part_of_a_cycle():
    graph = {name: set(imported_modules(tree)) & set(TREES) for name, tree in TREES.items()}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError, which names the cycle
    assert order.index("mnlfa_lang.analysis.record") < order.index("mnlfa_lang.results.fit")


def test_no_folder_is_crowded():
    sizes = Counter(path.parent for path in ROOT.rglob("[!_]*.py"))
    assert {folder.name: size for folder, size in sizes.items() if size > 16} == {}


def test_no_two_classes_have_one_name():
    classes = [node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(classes).items() if count > 1] == []


def test_the_architecture_page_names_real_files():
    repository = Path(__file__).parents[1]
    paths = re.findall(r"`([\w/]+\.py)`", (repository / "docs" / "architecture.md").read_text(encoding="utf-8"))
    assert paths and [path for path in paths if not ((ROOT / path).exists() or (repository / path).exists())] == []


def test_a_plain_fit_imports_nothing_slow_that_it_does_not_use():
    fit = "mnlfa_lang.fit('f =~ x1..x3', 'examples/holzinger.csv').summary()"
    command = [sys.executable, "-c", f"import sys, mnlfa_lang; {fit}; print(*sys.modules)"]
    modules = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).split()
    assert {"scipy.optimize", "scipy.stats", "matplotlib", "optax"}.isdisjoint(modules) and "jax" in modules

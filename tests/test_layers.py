"""Imports point one way."""

import ast
from pathlib import Path

import jaxlearn

PACKAGE = Path(jaxlearn.__file__).parent
# A part may import those on its own line and above.
LAYERS = [
    "compiler",
    "core",
    "engine",
    "adversaries beliefs environments learners measures potentials reports responses schedules",
    "dynamics",
    "verbs",
    "analysis beliefs.tracking bounds discretization formats games",
    "optimize",
    "fitting pipelines plot sweeps",
    "checks cli __main__",
]
LEVELS = {part: level for level, line in enumerate(LAYERS) for part in line.split()}


def level_of(module):
    return LEVELS.get(module, LEVELS.get(module.partition(".")[0]))


def imports():
    """Yields each module with each one that it imports, even within a function."""
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)


def own_imports():
    pairs = [(module, name.removeprefix("jaxlearn.")) for module, name in imports() if name.startswith("jaxlearn.")]
    return [(module, name) for module, name in pairs if level_of(name) is not None]


def test_no_part_imports_a_later_one():
    pairs = own_imports()
    assert len(pairs) > 500
    assert [(module, name) for module, name in pairs if level_of(name) > level_of(module)] == []


def test_the_rules_know_nothing_of_how_they_are_run():
    below = [(module, name) for module, name in own_imports() if name.startswith(("engine", "compiler"))]
    assert [pair for pair in below if level_of(pair[0]) in (LEVELS["core"], LEVELS["learners"])] == []


def test_only_the_engine_and_the_compiler_start_threads_or_use_llvm():
    users = {module for module, name in imports() if name.startswith(("concurrent", "threading", "llvmlite"))}
    assert {module.partition(".")[0] for module in users} == {"compiler", "engine"}

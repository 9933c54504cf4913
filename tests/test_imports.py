import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sagnet_rp

PACKAGE = Path(sagnet_rp.__file__).parent
DOWNWARDS = [
    *("__main__", "__init__", "cli", "experiments", "deploy", "analysis", "training", "adaptation", "stylization"),
    *("runs", "sites", "evaluation", "sagnet", "algorithms", "layers", "models", "loading", "datasets", "rp"),
    *("matching", "settings", "files", "hardware", "errors"),
]
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(PACKAGE.glob("[!.]*")), ids=lambda path: path.stem)
def test_imports_point_down(path):
    for file in [path] if path.suffix == ".py" else path.rglob("*.py"):
        allowed = {"__version__", *DOWNWARDS[DOWNWARDS.index(path.stem) :]}
        for name in imports(file):
            top, _, rest = name.partition(".")
            assert top not in ("datamodules", "benchmarks"), f"{file} imports {name}"
            assert top != "sagnet_rp" or rest.partition(".")[0] in allowed, f"{file} imports {name}"
            assert path.stem != "settings" or top not in ("torch", "numpy"), f"{file} imports {name}"


def test_an_editor_sees_the_names_that_a_program_gets():
    declared = {name.rpartition(".")[2]: name.rpartition(".")[0] for name in imports(PACKAGE / "__init__.py")}
    for name in sagnet_rp.__all__:
        assert getattr(sagnet_rp, name).__module__.startswith(declared[name])
    assert {*sagnet_rp.__all__} == {*sagnet_rp._HOMES} <= {*dir(sagnet_rp)} and (PACKAGE / "py.typed").exists()


def test_no_imports_go_in_a_circle():
    """Those inside functions count too."""
    graph = {
        module: {name if name in MODULES else name.rpartition(".")[0] for name in imports(file)} & MODULES.keys()
        for module, file in MODULES.items()
        if module != "sagnet_rp"
    }
    assert len([*TopologicalSorter(graph).static_order()]) == len(MODULES)


def test_no_two_classes_share_a_name():
    nodes = [node for file in MODULES.values() for node in ast.parse(file.read_bytes()).body]
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []

import ast
from pathlib import Path

import pytest

import sagnet_rp

PACKAGE = Path(sagnet_rp.__file__).parent
DOWNWARDS = [
    *("__main__", "__init__", "cli", "experiments", "deploy", "analysis", "training", "stylization", "sagnet"),
    *("algorithms", "layers", "models", "data", "rp", "matching", "files", "settings"),
    *("allocator", "hardware", "formats", "errors"),
]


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

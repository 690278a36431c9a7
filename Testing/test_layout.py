import ast
from pathlib import Path

import pytest

ENGINE = Path(__file__).parents[1] / "repair"
# From the top down, as in docs/development.md. A part imports only from the lines below its own.
LAYERS = """
__main__
cli
commands
train
cohort export
pipeline
analysis
report
review
case
results
atlas gaps
segment topology treespace
tree evaluation phantom
imaging
compiled errors parallel progress replacing tables terminology __init__
"""
DEPTH = {part: depth for depth, line in enumerate(LAYERS.splitlines()) for part in line.split()}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".")[:2] for alias in node.names)


@pytest.mark.parametrize("part", sorted({path.relative_to(ENGINE).parts[0] for path in ENGINE.rglob("*.py")}))
def test_imports_point_downwards_and_never_to_slicer(part):
    own = part.removesuffix(".py")
    for path in (ENGINE / part).rglob("*.py") if own == part else [ENGINE / part]:
        for package, *inner in imported_parts(path):
            assert package not in ("slicer", "qt", "ctk", "vtk", "RepAirLib", "training", "benchmarks"), path
            if package == "repair" and inner[0] not in (own, "__version__"):
                assert DEPTH[inner[0]] > DEPTH[own], f"{path.name} imports {inner[0]}"

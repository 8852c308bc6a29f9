import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

import pottics_dask

ROOT = Path(pottics_dask.__file__).parent
ALGORITHMS = ["baselines", "config", "crf", "features", "learning", "proposals", "regions", "unaries"]


def imports(source):
    """The dotted names that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + name.name for name in node.names)


def graph(package):
    """What each file or folder in a package imports of the others."""
    found, prefix = defaultdict(set), ".".join(package.relative_to(ROOT.parent).parts) + "."
    for source in package.rglob("*.py"):
        own = source.relative_to(package).with_suffix("").parts[0]
        names = (name.removeprefix(prefix) for name in imports(source) if name.startswith(prefix))
        found[own] |= {name.split(".")[0] for name in names} - {own}
    assert any(found.values())
    return found


@pytest.mark.parametrize("package", [ROOT, ROOT / "pipeline", ROOT / "crf"], ids=lambda path: path.name)
def test_there_is_no_import_cycle(package):
    graphlib.TopologicalSorter(graph(package)).prepare()  # its error names the cycle


def test_the_manual_lists_each_folder_above_those_that_it_imports():
    page = (ROOT.parent / "docs/architecture.md").read_text("utf-8")
    cells = re.findall(r"^\|[\w ]*\| (`.*?) \|", page.split("## Main ideas")[0], re.MULTILINE)
    order, used = re.findall(r"`(\w+)", " ".join(cells)), graph(ROOT)
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= set(order)
    assert [(name, above) for at, name in enumerate(order) for above in used[name] & set(order[:at])] == []


def libraries(package):
    return {name.split(".")[0] for source in (ROOT / package).rglob("*.py") for name in imports(source)}


@pytest.mark.parametrize("package", ALGORITHMS)
def test_algorithms_know_nothing_of_clusters_or_storage(package):
    assert not libraries(package) & {"dask", "distributed", "zarr"}
    assert not graph(ROOT)[package] & {"data", "execution", "io", "store"}


@pytest.mark.parametrize("package", ["cli", "data", "display", "evaluation", "io", "jobs", "store"])
def test_dask_stays_with_what_runs_tasks(package):
    assert not libraries(package) & {"dask", "distributed"}

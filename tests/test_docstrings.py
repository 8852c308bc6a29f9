import doctest
import inspect
import re

import pytest

import pottics_dask
from pottics_dask import Segmenter, learning, stages

PUBLIC = {
    **{name: getattr(module, name) for module in (pottics_dask, stages, learning) for name in module.__all__},
    **{
        f"Segmenter.{name}": method
        for name, method in inspect.getmembers(Segmenter, inspect.isroutine)
        if name[0] != "_"
    },
}
EXAMPLES = [
    test
    for name, value in PUBLIC.items()
    if name != "Oracle"  # a type alias
    for test in doctest.DocTestFinder().find(value, name)
    if test.examples
]


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if inspect.isroutine(value)])
def test_every_parameter_is_documented(name):
    entries = re.findall(r"^[*\w, ]+(?= : |$)", inspect.getdoc(PUBLIC[name]), re.MULTILINE)
    assert set(inspect.signature(PUBLIC[name]).parameters) - {"self"} <= set(re.findall(r"\w+", str(entries)))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda test: test.name)
def test_the_examples_run(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0

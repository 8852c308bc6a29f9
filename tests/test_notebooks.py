import json
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
EACH = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
SHOWN = {  # some of what each must show
    "1-quick-start": ["Dataset of 64 images", "training on 48", "100%|", "Confusion matrix", "16 written"],
    "2-your-own-data": ["No errors.", "trained on 12 images", "Prediction", "2 classes: table, cup"],
    "3-inside-the-model": ["What the model changed", "Segments and their topics", "image/png"],
    "4-on-a-cluster": ["16 written", "16 up to date", "'coffee': ", "(2, 192, 256)"],
    "6-a-large-image": ["1 written", "nodata: 255", "dask.array<", "100% as in the file"],
    "5-painting": ["widget-view", "no model yet"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all, so that they share a store, as they do for a user."""
    return tmp_path_factory.mktemp("notebooks")


@EACH
def test_it_has_no_outputs_and_one_line_for_the_data(path):
    cells = json.loads(path.read_bytes())["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    lines = [line for cell in cells if cell["cell_type"] == "code" for line in cell["source"]]
    assert [line.startswith("DATA = ") for line in lines if "scenes(" in line or "/scenes" in line] == [True]


@pytest.mark.slow
@EACH
def test_it_runs(path, folder):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(folder), timeout=None)
    nbformat.write(notebook, folder / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = json.dumps(outputs)
    assert [text for text in SHOWN[path.stem] if text not in shown] == []
    assert "Traceback" not in shown  # a view that fails is shown, not raised

import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pottics_dask
from pottics_dask import Config, Segmenter, stages
from pottics_dask.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8")
    for path in [
        ROOT / "README.md",
        ROOT / "notebooks/README.md",
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("notebooks/*.ipynb"),
    ]
}


def test_every_setting_is_explained():
    text = PAGES[ROOT / "docs/settings.md"] + PAGES[ROOT / "docs/unaries.md"]
    assert [field.name for field in dataclasses.fields(Config) if f"`{field.name}`" not in text] == []


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page, text in PAGES.items()
        for link in re.findall(r"]\((?!http)([^)#]+)", text)
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[ROOT / "README.md"]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_public_names_are_documented():
    text = PAGES[ROOT / "docs/python.md"] + PAGES[ROOT / "docs/stages.md"]
    methods = [name for name, value in vars(Segmenter).items() if name[0] != "_" and callable(value)]
    assert [name for name in (*pottics_dask.__all__, *stages.__all__, *methods) if name not in text] == []


@pytest.fixture
def run_examples(scenes, tmp_path, monkeypatch):
    """Runs a page's Python blocks beside the demo's scenes, and gives the names that they define."""
    monkeypatch.chdir(tmp_path)
    Path("scenes").symlink_to(scenes)

    def run(page):
        exec("".join(re.findall(r"```python\n(.*?)```", PAGES[ROOT / page], re.DOTALL)), names := {})
        return names

    return run


@pytest.mark.slow
def test_the_python_examples_run(run_examples):
    names = run_examples("docs/python.md")
    assert len(list(Path("masks/overlays").iterdir())) == 4
    assert names["search"].best_estimator_.class_names_[0] == "night sky"  # folds keep the class table
    assert (names["labels"] == (names["images"][0].mean(axis=2) > 128)).mean() > 0.8


def test_the_example_of_measurements_runs(run_examples):
    assert run_examples("docs/measurements.md")["objects"].count == 1


def test_the_example_of_images_runs(run_examples):
    assert run_examples("docs/images.md")["corner"].shape == (100, 200, 5) and Path("labels.tif").exists()


@pytest.mark.slow
def test_the_examples_of_the_stages_run(run_examples):
    names = run_examples("docs/stages.md")
    assert names["vectors"].shape == (50, 1536)
    assert (names["found"] == names["ground"][7]).mean() > 0.8
    assert names["accuracy"] > 0.95


@pytest.mark.slow
def test_the_readmes_commands_run(run_examples):
    for name, place in (("my_data", "."), ("my_test_data", "."), ("new_photos", "images/test")):
        Path(name).symlink_to(Path("scenes", place))
    shutil.copy("new_photos/test_000.png", "photo.jpg")
    for command in re.findall(r"^pottics (.*)", PAGES[ROOT / "README.md"], re.MULTILINE):
        assert main(command.split()) == 0
    assert "Worst images" in Path("report.html").read_text("utf-8")
    assert np.array_equal(run_examples("README.md")["labels"], Image.open("predictions/test_000.png"))

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pottics_dask import open_dataset
from pottics_dask.cli import main
from pottics_dask.data import inspect_sample, read_labels, survey
from pottics_dask.painting import live
from pottics_dask.painting.session import Session


class Browser:
    """Sends what the widget's script sends, and keeps the latest message of each type."""

    def __init__(self, images="photos", labels="labels", classes=("red", "blue"), **options):
        self.session, self.messages, self.pictures = Session(images, labels, classes, **options), {}, {}
        self.history, self.encoded_pictures = [], {}
        self.session.send = self.receive
        self.send("open")
        self.look()

    def receive(self, message, data):
        message = json.loads(json.dumps(message))
        self.history.append(message)
        self.messages[message.get("layer", message["type"])] = message
        if message["type"] == "layer":
            self.encoded_pictures[message["layer"]] = data
            self.pictures[message["layer"]] = data and np.array(Image.open(io.BytesIO(data)))

    def send(self, request_type, **fields):
        self.session.handle({"type": request_type, **fields})
        return self.messages["state"]["error"]

    def look(self, page=0, plane=0, box=(0, 0, 96, 64), zoom=1, **display):
        return self.send("look", page=page, plane=plane, box=box, zoom=zoom, **display)

    def stroke(self, label, *points, page=0, plane=0, size=5):
        return self.send("stroke", page=page, plane=plane, points=points, size=size, label=label)

    def paint_both(self, **position):
        self.stroke(0, (8, 8), (40, 56), **position)
        self.stroke(1, (88, 8), (56, 56), **position)
        return self

    def read_layer(self, name):
        self.session.live.wait()
        return None if self.pictures[name] is None else self.pictures[name].astype(int) - 1

    def read_strokes(self, page=0, **view):
        """Open an image, and return its strokes."""
        self.send("open", page=page)
        self.look(page, **view)
        return self.read_layer("strokes")

    @property
    def names(self):
        return [entry["name"] for entry in self.messages["state"]["classes"]]


@pytest.fixture
def open_painter(monkeypatch):
    """A factory of `Browser`. The test ends only when their threads have."""
    monkeypatch.setattr(live, "ROUNDS", (40,))
    browsers = []

    def open_browser(*arguments, **options):
        browsers.append(Browser(*arguments, **options))
        return browsers[-1]

    yield open_browser
    for browser in browsers:
        browser.session.live.wait()


@pytest.fixture
def make_photo():
    """A factory of noisy 64 x 96 photos, red on the left half and blue on the right."""

    def make(seed=0):
        noise = np.random.default_rng(seed).integers(60, size=(64, 96, 3))
        return (noise + np.repeat([(160, 40, 40), (40, 40, 160)], 48, axis=0)).astype(np.uint8)

    return make


@pytest.fixture
def photo_directory(tmp_path, monkeypatch, make_photo):
    """The working directory, with photos/a.png and photos/b.png."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for seed, name in enumerate("ab"):
        Image.fromarray(make_photo(seed)).save(f"photos/{name}.png")


@pytest.fixture
def count_checked_pixels():
    """Returns the pixels of each class that `pottics check` finds."""

    def count(directory="labels"):
        assert main(["check", directory, "--json", "check.json", "--quiet", "--workers", "0"]) == 0
        return [row["pixels"] for row in json.loads(Path("check.json").read_text())["classes"]]

    return count


@pytest.fixture
def read_saved():
    """Returns the encoding and the masks of a labels directory, as training reads them."""

    def read(directory="labels"):
        dataset = open_dataset(directory)
        report = survey(dataset, map(inspect_sample, dataset))
        assert not report.errors
        return report.encoding, [read_labels(sample, report.encoding) for sample in dataset]

    return read

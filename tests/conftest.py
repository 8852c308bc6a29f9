import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pottics_dask import Segmenter
from pottics_dask.cli import main
from pottics_dask.demo import write_scenes
from pottics_dask.images.photos import read_image
from pottics_dask.network import Network
from pottics_dask.unaries.pixel import Blend, PixelModel

# huggingface_hub's client overflows on the timeouts of weeks that some machines set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

JOB = """
model = "model"
workers = 0

[reprocess]
source = "photos"
out = "out"
settle = 0
"""


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds msrc21/, voc2007/ and formats/."""
    if not os.environ.get("POTTICS_DATA"):
        pytest.skip("needs real images: set POTTICS_DATA to the folder that holds msrc21/ and voc2007/")
    return Path(os.environ["POTTICS_DATA"]).resolve()


@pytest.fixture(scope="session")
def quick():
    """Settings that train in a second or two."""
    return {
        "words": 4,
        "dimensions": 8,
        "patches": 4000,
        "topics": 6,
        "segments": 20,
        "size": 96,
        "pixel_network": "never",
        "verbose": False,
    }


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small synthetic dataset. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("data") / "scenes"
    write_scenes(folder, train=12, test=4, size=(96, 72))
    return folder


@pytest.fixture(scope="session")
def model_file(scenes, quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    Segmenter(store=folder / "store", workers=0, **quick).fit(scenes).save(folder / "scenes.pottics")
    return folder / "scenes.pottics"


@pytest.fixture
def deployment(scenes, model_file, quick, tmp_path, monkeypatch):
    """The working folder: `scenes`, its four test `photos`, their `model`, its settings, and `job.toml`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, "scenes")
    shutil.copytree(scenes / "images/test", "photos")
    shutil.copy(model_file, "model")
    Path("job.toml").write_text(JOB)
    Path("quick.toml").write_text(
        "".join(f"{k} = {json.dumps(v)}\n" for k, v in quick.items() if k != "verbose")
    )
    return tmp_path


@pytest.fixture
def pottics(capsys):
    """Run a command in this process. Gives its status, output and errors."""
    return lambda command: (main(command.split()), *capsys.readouterr())


@pytest.fixture
def job(pottics):
    """Run `job.toml`, which must end with `status`. Gives the summary."""

    def run(command="reprocess", status=0):
        found, out, err = pottics(f"{command} job.toml")
        assert found == status, err
        return json.loads(out)

    return run


@pytest.fixture(scope="session")
def contents():
    """The visible files of a folder."""
    return lambda folder: {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("[!.]*")
        if path.is_file()
    }


@pytest.fixture(scope="session")
def masks(scenes, model_file, contents, tmp_path_factory):
    """What an undisturbed run makes of `photos`."""
    folder = tmp_path_factory.mktemp("undisturbed")
    segmenter = Segmenter.load(model_file, store=folder / "store", workers=0, verbose=False)
    segmenter.write_masks(scenes / "images/test", folder / "out")
    return contents(folder / "out")


@pytest.fixture(scope="session")
def crf_model(model_file):
    """With no network. Its training images are 96 x 72."""
    return Segmenter.load(model_file).model_


@pytest.fixture(scope="session")
def with_network(crf_model):
    """Makes a model with an untrained network, whose labels change every few pixels and so show any seam."""

    def make(scale=1.0, crf_weight=0.0, pixel_size=0.0):
        classes = len(crf_model.encoding.names)
        network = Network.random(np.ones(6), classes, np.random.default_rng(0))
        pixels = PixelModel(
            network,
            scale,
            pixel_size=pixel_size,
            views=1,
            blend=Blend(np.zeros(classes, np.float32), crf_weight),
        )
        extent = replace(crf_model.learned.extent, pixel_size=pixel_size)
        return replace(
            crf_model, learned=replace(crf_model.learned, pixels=pixels, extent=extent, quality=None)
        )

    return make


@pytest.fixture(scope="session")
def mosaic(scenes):
    """The test scenes, four by two: (144, 384, 3)."""
    row = [read_image(path) for path in sorted((scenes / "images/test").iterdir())]
    return np.vstack([np.hstack(row), np.hstack(row[::-1])])

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr

from pottics_dask import Segmenter
from pottics_dask.cli import main
from pottics_dask.execution.workers import Workers
from pottics_dask.images import open_image
from pottics_dask.io import files
from pottics_dask.pipeline import segmentation
from pottics_dask.pipeline.prediction import containers, forms
from pottics_dask.pipeline.prediction.export import export
from pottics_dask.store import upkeep

GEO = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0), True)]
EVERYTHING = ["overlays", "confidence", "probabilities", "areas"]


@pytest.fixture
def model(with_network, tmp_path, monkeypatch):
    """For which a test image is large, and has blocks of 512."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(forms, "_LARGE", 10**5)
    monkeypatch.setattr(segmentation, "_BLOCK", 512)
    segmenter = Segmenter(workers=0, verbose=False)
    segmenter.model_ = with_network()
    return segmenter


@pytest.fixture
def image(mosaic):
    return np.tile(mosaic, (4, 3, 1))  # 576 x 1152: six blocks


@pytest.fixture
def written(monkeypatch):
    """The windows that are segmented."""
    seen, write = [], containers.WindowedOutputs.write
    monkeypatch.setattr(containers.WindowedOutputs, "write", lambda *a: seen.append(a[1:]) or write(*a))
    return seen


def geotiff(image, path="map.tif", *tags):
    tifffile.imwrite(path, image, tile=(128, 128), compression="zlib", extratags=[*GEO, *tags])
    return path


def test_a_map_gives_maps_of_everything(model, image, written):
    image[:, 1000:] = 0
    outcome = model.write_masks(
        geotiff(image, "map.tif", (42113, "s", 0, "0", True)), "out", extras=EVERYTHING
    )
    assert (outcome.written, len(written)) == (("map",), 6)
    mask, expected = open_image("out/map.tif"), model.predict("map.tif")
    assert (mask.read()[..., 0] == expected).mean() >= 0.9999
    assert (mask.read()[:, 1000:] == mask.nodata).all()
    assert mask.georeference.transform == open_image("map.tif").georeference.transform
    probabilities = open_image("out/probabilities/map.tif").read()
    np.testing.assert_allclose(probabilities, model.predict_proba("map.tif"), atol=2e-3)
    confidence = open_image("out/confidence/map.tif").read()[..., 0]
    np.testing.assert_allclose(confidence, 255 * probabilities.max(2), atol=1)
    assert tifffile.TiffFile("out/overlays/map.tif").pages[0].photometric == tifffile.PHOTOMETRIC.RGB
    counts = [
        int(n)
        for n in Path("out/areas.csv").read_text().splitlines()[1].split(",")[1 : 1 + len(model.classes_)]
    ]
    assert counts == [np.count_nonzero(mask.read() == value) for value in model.classes_]
    assert model.write_masks("map.tif", "out", extras=EVERYTHING).up_to_date == ("map",)
    assert not list(Path(".pottics").glob("v1/drafts/*"))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_stack_gives_one_stack(model, mosaic, kind):
    planes = np.stack([mosaic[:72, :96], mosaic[72:, :96]])
    tifffile.imwrite("stack.tif", planes, metadata={"axes": "ZYXS"}, **{kind: True})
    assert not model.write_masks("stack.tif", "out", extras=EVERYTHING).failed
    expected = np.stack([model.predict(plane) for plane in planes])
    assert np.array_equal(tifffile.imread("out/stack.tif"), expected)
    assert np.array_equal(model.predict("stack.tif"), expected)
    assert "--format tiff" in model.write_masks("stack.tif", "out", format="png").failed["stack"]
    export(files.absolute("out"), files.absolute("all.zarr"))
    assert np.array_equal(zarr.open("all.zarr", mode="r")["stack"], expected)


def test_an_interrupted_image_resumes_and_shows_nothing_meanwhile(model, image, written, monkeypatch):
    write = containers.WindowedOutputs.write

    def interrupted(*given):
        if len(written) == 4:
            raise KeyboardInterrupt
        write(*given)

    with monkeypatch.context() as patch:
        patch.setattr(containers.WindowedOutputs, "write", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.write_masks(geotiff(image), "out")
    assert not list(Path("out").glob("[!.]*"))
    store = files.absolute(".pottics")
    assert "(drafts)" not in upkeep.collect(store, 2, None)
    assert (
        upkeep.collect(store, 0, None, dry_run=True)["(drafts)"].files == 1 + 4 + 4
    )  # header, chunks, statistics
    assert model.write_masks("map.tif", "out").written == ("map",)
    assert len(written) == 6
    assert (tifffile.imread("out/map.tif") == model.predict(image)).mean() >= 0.9999


KILLED = """
import itertools, os
from pottics_dask.cli import main
from pottics_dask.pipeline import segmentation
from pottics_dask.pipeline.prediction import containers, forms
forms._LARGE, segmentation._BLOCK = 10**5, 512
write, count = containers.WindowedOutputs.write, itertools.count()
containers.WindowedOutputs.write = lambda *args: write(*args) if next(count) < 4 else os.kill(os.getpid(), 9)
main("predict model map.tif --out out --workers 0".split())
"""


def test_a_killed_process_leaves_its_finished_windows(model, image, written):
    model.save("model")
    geotiff(image)
    assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == -9
    assert not list(Path("out").glob("[!.]*"))
    assert Segmenter.load("model", workers=0, verbose=False).write_masks("map.tif", "out").written == ("map",)
    assert len(written) == 2
    assert (tifffile.imread("out/map.tif") == model.predict(image)).mean() >= 0.9999


def test_the_command_and_a_job_take_a_scale_and_a_format(model, image):
    model.save("model")
    Path("in").mkdir()
    geotiff(image, "in/map.tif")
    keys = 'source = "in", out = "job", settle = 0, scale = 0.5, format = "zarr"'
    Path("job.toml").write_text(f'model = "model"\nworkers = 0\nreprocess = {{ {keys} }}')
    for command in ("predict model in --out out --scale 0.5 --format png --workers 0", "reprocess job.toml"):
        assert main(command.split()) == 0
    expected = model.predict(image, scale=0.5)
    assert (expected != model.predict(image)).mean() > 0.01
    for path in ("out/map.png", "job/map.zarr"):
        assert (open_image(path).read()[..., 0] == expected).mean() >= 0.9999


@pytest.mark.parametrize("slots", [1, 3])
def test_a_corrupt_tile_fails_its_image_by_name_and_place(model, image, written, monkeypatch, slots):
    monkeypatch.setattr(Workers, "slots", lambda _: slots)  # so many images share a queue of blocks
    Path("in").mkdir()
    geotiff(image[::-1], "in/above.tif")
    shutil.copy(geotiff(image, "in/bad.tif"), "in/good.tif")
    with tifffile.TiffFile("in/bad.tif") as tiff, Path("in/bad.tif").open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[9 + 7])
        file.write(bytes(50))
    outcome = model.write_masks("in", "out")
    assert (outcome.written, len(written)) == (("above", "good"), 6 + 2 + 6)
    for name, own in ("above", image[::-1]), ("good", image):
        assert (tifffile.imread(f"out/{name}.tif") == model.predict(own)).mean() >= 0.9999
    assert "bad.tif: truncated or damaged at " in outcome.failed["bad"]
    assert "X offset 7, Y offset 1" in outcome.failed["bad"]  # GDAL's index of the tile
    assert not Path("out/bad.tif").exists()


def test_a_zarr_is_redone_when_a_chunk_changes_and_never_replaces_the_users(model, image, monkeypatch):
    monkeypatch.setattr("pottics_dask.pipeline.prediction.ledger.TIMESTAMP_RESOLUTION", -1)
    array = zarr.create_array("in/a.zarr", data=image[:300, :600], chunks=(128, 128, 3))
    assert model.write_masks("in", "out").written == ("a",)
    assert model.write_masks("in", "out").up_to_date == ("a",)
    assert json.loads(gzip.decompress(Path("out/.pottics-ledger").read_bytes()))["images"]["a"]["tag"]
    array[:10, :10] = 9
    assert model.write_masks("in", "out").written == ("a",)
    assert (open_image("out/a.zarr").read()[..., 0] == model.predict(array[:])).mean() >= 0.9999
    shutil.copytree("in", "theirs")
    with pytest.raises(ValueError, match="not written by pottics"):
        model.write_masks("in", "theirs")
    with pytest.raises(ValueError, match="is an input"):
        model.write_masks("in/a.zarr", "in", overwrite=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_dask_array_stays_lazy_and_chunked(model, image, dtype):
    image = image if dtype == np.uint8 else (image / 255).astype(dtype)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = model.predict(da.from_array(image, (200, 300, 3)))
    assert lazy.numblocks == (2, 3)
    assert (lazy.compute(scheduler="sync") == model.predict(image)).mean() >= 0.9999


def test_an_xarray_keeps_its_axes(model, mosaic):
    xarray = pytest.importorskip("xarray")
    planes = np.stack([mosaic[:72, :96], mosaic[72:, :96]])
    array = xarray.DataArray(planes, dims=["time", "y", "x", "band"], coords={"time": [3, 4]})
    array = array.transpose("band", "time", "y", "x")
    for given in (array, array.chunk()):
        result = model.predict_proba(given).compute(scheduler="sync")
        assert result.dims == ("time", "y", "x", "class")
        np.testing.assert_allclose(result.sel(time=4), model.predict_proba(planes[1]), atol=1e-5)


def test_an_ome_zarr_keeps_its_position(model, mosaic):
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "unit": "nanometer"} for name in "yx")]
    changes = [{"scale": [1, 500, 500]}, {"translation": [0, 2000, -3000]}]
    pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": changes}]}
    group = zarr.create_group("a.zarr", attributes={"multiscales": [pyramid]})
    group.create_array("0", data=mosaic.transpose(2, 0, 1))
    model.write_masks("a.zarr", "out")
    [first] = zarr.open("out/a.zarr", mode="r").attrs["multiscales"][0]["datasets"]
    scale, shift = first["coordinateTransformations"]
    assert [*scale["scale"], *shift["translation"]] == pytest.approx([0.5, 0.5, 2, -3])  # micrometres

import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from skimage.measure import label

from pottics_dask import Segmenter
from pottics_dask.data import Encoding, Label, number_objects
from pottics_dask.data.labels.objects import SEPARATE
from pottics_dask.images import open_image
from pottics_dask.pipeline.prediction.extras import class_patterns
from pottics_dask.pipeline.segmentation import Segmentation

PREDICT = "predict model photos --out out --workers 0"
EVERY = " --areas --objects --polygons --per-class"


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_measurements_agree_with_the_mask_and_need_no_new_prediction(deployment, pottics, monkeypatch):
    assert pottics(PREDICT)[0] == 0
    monkeypatch.setattr(Segmentation, "pieces", None)
    status, out, err = pottics(PREDICT + EVERY)
    assert status == 0 and "4 written" in out + err
    encoding = Segmenter.load("model").model_.encoding
    for areas in rows("out/areas.csv"):
        name = areas.pop("image")
        mask, objects = np.array(Image.open(f"out/{name}.png")), rows(f"out/objects/{name}.csv")
        assert len(objects) == len(json.loads(Path(f"out/polygons/{name}.geojson").read_text())["features"])
        for kind, value in zip(encoding.names, encoding.values, strict=True):
            assert_array_equal(Image.open(f"out/per-class/{kind}/{name}.png"), 255 * (mask == value))
            assert int(areas[kind]) == np.count_nonzero(mask == value)
            sizes = np.bincount(label(mask == value).ravel())[1:].tolist() if kind != "background" else []
            assert [int(row["pixels"]) for row in objects if row["class"] == kind] == sizes
    assert not Path("out/physical-areas.csv").exists()
    assert "0 written, 4 up to date" in "".join(pottics(PREDICT + EVERY)[1:])
    assert "4 masks" in "".join(pottics("export out --out out.zarr")[1:])


def test_a_job_renews_a_missing_table_and_keeps_an_edited_one(deployment, job):
    with Path("job.toml").open("a") as file:
        file.write('extras = ["areas", "objects", "polygons"]\n')
    assert len(job()["done"]) == 4
    gone, edited, *_ = sorted(Path("out/objects").glob("*.csv"))
    before = gone.read_bytes()
    gone.unlink()
    edited.write_text("my notes")
    Path("out/.pottics-ledger").unlink()
    summary = job(status=1)
    assert (summary["done"], list(summary["failed"]), summary["stale"]) == ([gone.stem], [edited.stem], [])
    assert (gone.read_bytes(), edited.read_text()) == (before, "my notes")


@pytest.mark.parametrize("form", ["tiff", "zarr"])
def test_a_stack_is_measured_by_plane(deployment, pottics, form):
    photos = np.array([Image.open(path) for path in sorted(Path("photos").iterdir())])
    stack = photos.reshape(2, 2, *photos.shape[1:]).transpose(0, 1, 4, 2, 3)
    sizes = {"axes": "ZTCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite("a.ome.tif", stack, photometric="minisblack", metadata=sizes)
    assert pottics(PREDICT + EVERY)[0] == 0
    status, _, err = pottics(f"predict model a.ome.tif --out stack --workers 0 --format {form}{EVERY}")
    assert status == 0, err
    [table], flat = Path("stack/objects").glob("*.csv"), rows("out/areas.csv")
    for plane, (areas, pixels) in enumerate(zip(rows("stack/physical-areas.csv"), flat, strict=True)):
        name = pixels.pop("image")
        assert areas["unit"] == "um2"
        assert {kind: 4 * float(areas[kind]) for kind in pixels} == {k: int(n) for k, n in pixels.items()}
        own = [row for row in rows(table) if (int(row["z"]), int(row["t"])) == divmod(plane, 2)]
        expected = [(row["pixels"], row["mean_2"]) for row in rows(f"out/objects/{name}.csv")]
        assert [(row["pixels"], row["mean_2"]) for row in own] == expected
    [total], kind = rows("stack/areas.csv"), max(pixels, key=lambda kind: int(pixels[kind]))
    [layer] = map(open_image, Path(f"stack/per-class/{kind}").iterdir())
    assert sum(np.count_nonzero(layer.read(plane=at) == 255) for at in range(4)) == int(total[kind])
    assert np.count_nonzero(layer.read(plane=3)) == int(pixels[kind])


@pytest.mark.parametrize("form", ["png", "tiff"])
def test_objects_are_those_of_the_instances(deployment, form):
    segmenter = Segmenter.load("model", workers=0, verbose=False)
    model = segmenter.model_
    encoding = dataclasses.replace(model.encoding, objects=SEPARATE)  # its classes 1 and 2 stand in
    segmenter.model_ = dataclasses.replace(model, encoding=encoding)
    outcome = segmenter.write_masks("photos", "out", extras=["instances", "objects"], format=form)
    counts = []
    for name in outcome.written:
        [numbers], [mask] = (Path(folder).glob(f"{name}.*") for folder in ("out/instances", "out"))
        numbers, mask = (open_image(path).read()[..., 0] for path in (numbers, mask))
        assert_array_equal(numbers, number_objects(np.where(mask > 2, 0, mask), encoding))
        counts += (sizes := np.bincount(numbers.ravel())[1:].tolist())
        assert [int(row["pixels"]) for row in rows(f"out/objects/{name}.csv")] == sizes
    assert counts and not outcome.failed


def test_every_class_gets_a_safe_folder_of_its_own():
    names = ["../up", "a/b", "a:b", "Leaf", "leaf!", "LEAF?", "NUL", "{x}", "é" * 300, "."]
    patterns = class_patterns(Encoding.of(Label(at, name=name) for at, name in enumerate(names))).values()
    assert [pattern.format("x", ".png").split("/")[1:] for pattern in patterns] == [
        [folder, "x.png"]
        for folder in ["___up", "a_b", "a_b_2", "Leaf", "leaf_", "LEAF__2", "NUL_", "_x_", "é" * 60, "_"]
    ]

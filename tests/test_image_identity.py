"""Commands and jobs on files of several images, and on images of several files."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image


def read_photos():
    return {path.stem: np.asarray(Image.open(path)) for path in sorted(Path("photos").iterdir())}


def write_scenes(path, photos):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for name, photo in photos.items():
            writer.write(photo, photometric="rgb", metadata={"Name": name})


def read_masks(directory):
    return {path.stem: np.asarray(Image.open(path)).tolist() for path in Path(directory).glob("*.png")}


@pytest.fixture
def expected_masks(deployment, pottics):
    assert pottics("predict model photos --out expected --workers 0")[0] == 0
    return read_masks("expected")


def test_each_scene_has_its_own_mask_and_row_and_an_unreadable_file_fails_alone(expected_masks, pottics):
    Path("input").mkdir()
    write_scenes("input/x.ome.tif", read_photos())
    Path("input/y.nrrd").write_text("NRRD0004")
    status, output, errors = pottics("predict model input --out out --areas --workers 0")
    assert (status, "4 written" in output, "y.nrrd" in errors) == (1, True, True)
    assert read_masks("out") == {f"x_{name}": mask for name, mask in expected_masks.items()}
    rows = csv.DictReader(Path("out/areas.csv").read_text("utf-8-sig").splitlines())
    assert {row["image"] for row in rows} == read_masks("out").keys()
    assert "0 written, 4 up to date" in pottics("predict model input --out out --areas --workers 0")[1]
    suggestions = json.loads(pottics("suggest model input/x.ome.tif --count 4 --json - --workers 0")[1])
    assert {suggestion["name"] for suggestion in suggestions["suggestions"]} <= read_masks("out").keys()


def test_job_joins_channel_files_and_notices_a_change_in_any(expected_masks, job):
    Path("input").mkdir()
    for name, photo in read_photos().items():
        for channel in range(3):
            Image.fromarray(photo[..., channel]).save(f"input/{name}_w{channel}.png")
    text = Path("job.toml").read_text().replace('"photos"', '"input"')
    Path("job.toml").write_text('join = "*_w{channel}.png"' + text)
    assert job()["done"] == sorted(expected_masks)
    assert read_masks("out") == expected_masks
    Image.fromarray(photo[..., 0]).save(f"input/{name}_w2.png")
    assert job()["done"] == [name]
    Path(f"input/{name}_w1.png").unlink()
    assert "has no file for channel w1" in job(status=1)["failed"][name]

"""What an output folder remembers: whose each file is, and which are stale."""

import ntpath
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import zarr

from pottics_dask.io import listing
from pottics_dask.pipeline.prediction import ledger, outputs

pytestmark = pytest.mark.usefixtures("deployment")

PREDICT = "predict model {} --out out --workers 0"


def exported(pottics, options="", folder="out"):
    status, _, err = pottics(f"export {folder} --out labels.zarr {options}")
    assert status == 0, err
    return [name[-1] for name in zarr.open("labels.zarr", mode="r").attrs["names"]], err


@pytest.fixture
def namesakes(deployment, pottics):
    """d1/a.png is segmented, and d2/a.png is another photo."""
    for number in (1, 2):
        Path(f"d{number}").mkdir()
        shutil.copy(f"photos/test_00{number}.png", f"d{number}/a.png")
    assert pottics(PREDICT.format("d1"))[0] == 0


@pytest.mark.usefixtures("namesakes")
@pytest.mark.parametrize("way", ["--overwrite", "move the first away"])
def test_another_photos_mask_is_not_replaced_unasked(pottics, masks, contents, way):
    before = contents("out")
    status, _, err = pottics(PREDICT.format("d2") + " --store another")
    assert (status, contents("out"), before["a.png"]) == (2, before, masks["test_001.png"])
    assert "d1/a.png" in err and "--overwrite" in err
    if way != "--overwrite":
        Path("d1/a.png").unlink()
    assert pottics(PREDICT.format("d2") + " --overwrite" * (way == "--overwrite"))[0] == 0
    assert contents("out")["a.png"] == masks["test_002.png"]


@pytest.mark.usefixtures("namesakes")
def test_a_copy_of_the_same_photo_may_take_its_mask(pottics):
    shutil.copytree("d1", "copy")
    assert "1 written" in pottics(PREDICT.format("copy") + " --method rp")[1]


@pytest.mark.parametrize("command", [PREDICT.format("photos"), "reprocess job.toml"])
def test_export_leaves_out_the_masks_of_deleted_and_spoilt_images(pottics, command):
    Path("photos/day").mkdir()
    Path("photos/test_000.png").rename("photos/day/test_000.png")
    shutil.copy("photos/test_003.png", "photos/day/test_004.png")
    pottics(command)
    shutil.move("photos/day/test_000.png", "away.png")
    Path("photos/test_001.png").write_bytes(b"no image")
    assert pottics(command)[0] == 1
    names, err = exported(pottics)
    assert names == list("423") and "day/test_000" in err and "test_001" in err
    assert exported(pottics, folder="out/day")[0] == ["4"]
    assert exported(pottics, "--stale")[0] == list("04123")
    shutil.move("away.png", "photos/day/test_000.png")
    pottics(command)
    assert exported(pottics)[0] == list("0423")


@pytest.mark.parametrize("command", [PREDICT.format("photos"), "reprocess job.toml"])
def test_a_source_out_of_reach_makes_nothing_stale(pottics, command):
    Path("disk").mkdir()
    Path("photos/test_000.png").rename("disk/test_000.png")
    Path("photos/linked").symlink_to("../disk")
    pottics(command)
    Path("disk").rename("unmounted")
    assert pottics(command)[0] == 0
    assert exported(pottics)[0] == list("0123")
    Path("photos").rename("elsewhere")
    assert pottics(command)[0] == 2
    assert exported(pottics)[0] == list("0123")


def test_runs_on_other_images_at_the_same_time_keep_each_others_rows(deployment):
    first, second = ledger.Ledger(f"{deployment}/out"), ledger.Ledger(f"{deployment}/out")
    for name, own in (("a", first), ("b", second)):
        own.outputs[f"{deployment}/out/{name}.png"] = ledger.OutputRow(place=name)
        own.save()
    assert {row.place for row in ledger.Ledger(f"{deployment}/out").outputs.values()} == {"a", "b"}


def test_gc_keeps_records_of_images_after_ledger_is_deleted(job, pottics):
    job()
    Path("out", ledger.NAME).unlink()
    Path("out/quality.csv").unlink()
    assert job()["reused"] == 4
    pottics("gc --keep 1")
    assert len(list(Path(".pottics/v1/proposals").rglob("*.zip"))) == 4


def test_a_corrected_table_of_areas_is_kept(pottics):
    pottics(command := PREDICT.format("photos") + " --areas")
    table = Path("out/areas.csv")
    table.write_bytes(edited := table.read_bytes().replace(b"test_000,", b"test_000,1"))
    assert (pottics(command)[0], table.read_bytes()) == (2, edited)


@pytest.mark.parametrize("name", ["test_000.png", "probabilities/test_000.npz"])
def test_a_file_that_we_cannot_read_is_still_the_users(pottics, name):
    Path("out/probabilities").mkdir(parents=True)
    Path("out", name).write_bytes(b"some other format")
    assert "not written by pottics" in pottics(PREDICT.format("photos") + " --probabilities")[2]


def test_a_bug_of_ours_is_not_blamed_on_the_image(pottics, monkeypatch):
    monkeypatch.setattr(outputs, "encode_mask", lambda labels, encoding, **options: labels.no_such)
    status, _, err = pottics(PREDICT.format("photos/test_000.png"))
    assert status == 1 and "a bug in pottics (AttributeError" in err


def test_listings_have_forward_slashes_on_windows(monkeypatch):
    walk = lambda folder: [(ntpath.join(folder, "runs", "job"), [], ["1.json"])]  # noqa: E731
    monkeypatch.setattr(
        listing, "os", SimpleNamespace(sep="\\", walk=walk, lstat=lambda _: os.lstat("model"))
    )
    assert list(listing.below("C:/store/v1")) == ["runs/job/1.json"]

"""Every table and extra output describes the masks beside it."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pottics_dask import InputError
from pottics_dask.cli import main
from pottics_dask.data import encode_mask, open_dataset, open_inputs
from pottics_dask.pipeline.prediction import batch, outputs
from pottics_dask.pipeline.quality import ImageQuality
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store.stamps import read_stamp, write_png

LEDGER = Path("out/.pottics-ledger")


@pytest.fixture
def segmenter(create_segmenter, mosaic):
    for index, name in enumerate(["day1/a", "day1/b", "day2/c"]):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(mosaic[:48, 96 * index :][:, :64]).save(f"{name}.png")
    return create_segmenter()


@pytest.fixture
def flag_all(monkeypatch):
    monkeypatch.setattr(outputs, "assess_quality", lambda *_: ImageQuality(0.25, None, True, "=blur"))


def count_pixels(segmenter, name):
    mask, encoding = np.array(Image.open(f"out/{name}.png")), segmenter.model_.encoding
    return {n: str((mask == value).sum()) for n, value in zip(encoding.names, encoding.values, strict=True)}


def write_job(segmenter, keys=""):
    segmenter.save("model")
    job = f'model = "model"\nworkers = 0\n[reprocess]\nsource = "day1"\nout = "out"\nsettle = 0\n{keys}'
    Path("job.toml").write_text(job)


def convert_to_release_0_2():
    """Remove what release 0.2 did not write."""
    document = json.loads(gzip.decompress(LEDGER.read_bytes()))
    del document["masks"]
    document["tables"] = [hashlib.sha256(Path("out/areas.csv").read_bytes()).hexdigest()]
    document["images"] = {name: row | {"measure": {"unit": "px"}} for name, row in document["images"].items()}
    LEDGER.write_bytes(gzip.compress(json.dumps(document).encode()))
    for name in ("quality.csv", ".quality.csv.stamp", ".areas.csv.stamp"):
        Path("out", name).unlink()


@pytest.mark.usefixtures("flag_all")
def test_quality_has_text_row_for_each_image(segmenter, read_table):
    Path("day1/a.png").rename("day1/=1+1.png")
    Path("day1/broken.png").write_bytes(b"no image")
    for _ in range(2):
        outcome = segmenter.write_masks("day1", "out")
        assert outcome.flagged == {"=1+1": "=blur", "b": "=blur"} and "1 failed, 2 flagged" in str(outcome)
    segmenter.write_masks("day2", "out")
    rows, empty = read_table("quality.csv"), {"confidence": "", "novelty": "", "flagged": "true"}
    assert rows.pop("broken") == empty | {"reason": outcome.failed["broken"]}
    assert rows == dict.fromkeys(["'=1+1", "b", "c"], empty | {"confidence": "0.25", "reason": "'=blur"})


@pytest.mark.parametrize("delete_ledger", [False, True])
def test_rerun_predicts_nothing_and_keeps_tables(segmenter, contents, monkeypatch, delete_ledger):
    Path("day1/a.png").rename("day1/-007.png")
    for day in ("day1", "day2"):
        segmenter.write_masks(day, "out", extras=["areas"])
    expected = contents("out")
    (LEDGER if delete_ledger else Path("out/quality.csv")).unlink()
    monkeypatch.setattr(Segmentation, "pieces", None)
    assert segmenter.write_masks("day1", "out").up_to_date == ("-007", "b")
    assert contents("out") == expected


def test_new_model_updates_unrequested_outputs(segmenter, create_segmenter, contents):
    extras = ["areas", "objects", "polygons", "per-class", "overlays", "confidence", "probabilities"]
    segmenter.write_masks("day1", "out", extras=extras)
    Path("out/a.png.ovr").touch()
    other = create_segmenter(0.5, renamed="other")
    other.write_masks("day1", "out")
    other.write_masks("day1", "expected", extras=extras)
    assert contents("out") == contents("expected")
    assert {path.name for path in Path("out/per-class").iterdir()} == set(other.model_.encoding.names)


def test_edited_unrequested_outputs_are_kept(segmenter, create_segmenter):
    segmenter.write_masks("day1", "out", extras=["areas", "objects"])
    paths = [Path("out/areas.csv"), Path("out/objects/a.csv")]
    for path in paths:
        path.write_bytes(path.read_bytes() + b"total,1\n")
    assert create_segmenter(0.5).write_masks("day1", "out", overwrite=True).written == ("a", "b")
    assert all(path.read_bytes().endswith(b"total,1\n") for path in paths)
    assert read_stamp("out/objects/b.csv") == read_stamp("out/b.png")


def test_masks_in_subdirectory_are_not_mistaken_for_extras(segmenter, create_segmenter, contents):
    segmenter.write_masks("day1", "out/overlays")
    expected = contents("out/overlays")
    create_segmenter(0.5).write_masks("day1", "out")
    assert contents("out/overlays") == expected


def test_rows_of_other_runs_and_models_stay(segmenter, create_segmenter, read_table):
    segmenter.write_masks("day1", "out", extras=["areas"])
    other = create_segmenter(0.5, renamed="other")
    other.write_masks("day2", "out")
    rows = read_table("areas.csv")
    assert rows["a"] == count_pixels(segmenter, "a") | {"other": ""}
    assert rows["c"] == count_pixels(other, "c") | {segmenter.model_.encoding.names[1]: ""}
    assert list(rows) == list(read_table("quality.csv")) == ["a", "b", "c"]


def test_deleted_and_edited_masks_lose_their_rows(segmenter, read_table):
    segmenter.write_masks("day1", "out", extras=["areas"])
    Path("out/a.png").unlink()
    Image.new("L", (64, 48)).save("out/b.png")
    segmenter.write_masks("day2", "out")
    assert list(read_table("areas.csv")) == ["c"]
    rows = read_table("quality.csv")
    assert (list(rows), rows["b"]["confidence"], rows["b"]["flagged"]) == (["b", "c"], "", "false")


def test_mask_in_new_format_replaces_row(segmenter, create_segmenter):
    segmenter.write_masks("day2", "out")
    create_segmenter(0.5).write_masks("day2", "out", format="tiff")
    create_segmenter(0.5).write_masks("day2", "expected", format="tiff")
    assert Path("out/quality.csv").read_bytes() == Path("expected/quality.csv").read_bytes()


def test_table_never_describes_replaced_mask_during_run(segmenter, create_segmenter, read_table, monkeypatch):
    for day in ("day1", "day2"):
        segmenter.write_masks(day, "out", extras=["areas"])
    names = []
    monkeypatch.setattr(
        outputs, "write_png", lambda *a: names.extend(read_table("areas.csv")) or write_png(*a)
    )
    create_segmenter(0.5).write_masks("day1", "out")
    assert (names, list(read_table("areas.csv"))) == (["c", "c"], ["a", "b", "c"])


def test_concurrent_runs_keep_all_rows(segmenter, create_segmenter, read_table, monkeypatch):
    for day in ("day1", "day2"):
        segmenter.write_masks(day, "out", extras=["areas"])
    other = create_segmenter(0.5)

    def run_other_then_write(*arguments):
        monkeypatch.setattr(outputs, "write_png", write_png)
        other.write_masks("day2", "out")
        write_png(*arguments)

    monkeypatch.setattr(outputs, "write_png", run_other_then_write)
    other.write_masks("day1", "out")
    assert read_table("areas.csv") == {name: count_pixels(other, name) for name in "abc"}


def test_checkpoint_preserves_rows_of_killed_run(segmenter, read_table, monkeypatch):
    monkeypatch.setattr(batch, "_CHECKPOINT_INTERVAL", -1)

    def copy_state_then_write(path, *arguments):
        if path.endswith("b.png"):
            shutil.copytree("first", "out")
        write_png(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_png", copy_state_then_write)
        segmenter.write_masks("day1", "first")
    segmenter.write_masks("day2", "out")
    assert {name: bool(row["confidence"]) for name, row in read_table("quality.csv").items()} == {
        "a": 1,
        "c": 1,
    }


@pytest.mark.parametrize("name", ["a.png", "quality.csv"])
def test_file_edited_during_run_is_kept(segmenter, create_segmenter, monkeypatch, name):
    segmenter.write_masks("day1", "out")
    announce = batch._announce
    monkeypatch.setattr(
        batch, "_announce", lambda plan: announce(plan) or Path("out", name).write_text("edit")
    )
    outcome = create_segmenter(0.5).write_masks("day1", "out")
    assert (Path("out", name).read_text(), list(outcome.failed)) == ("edit", ["a"] * (name == "a.png"))


def test_users_quality_table_is_kept(segmenter, read_table, capsys):
    Path("out").mkdir()
    Path("out/quality.csv").write_text(text := "image,confidence,novelty,flagged,reason\na,1,,false,\n")
    with pytest.raises(InputError, match=r"quality\.csv"):
        segmenter.write_masks("day1", "out")
    write_job(segmenter)
    assert main(["reprocess", "job.toml", "--quiet"]) == 1
    summary = json.loads(capsys.readouterr().out)
    assert (summary["done"], list(summary["failed"])) == (["a", "b"], ["quality.csv"])
    assert Path("out/quality.csv").read_text() == text
    assert segmenter.write_masks("day1", "out", overwrite=True).up_to_date == ("a", "b")
    assert list(read_table("quality.csv")) == ["a", "b"]


@pytest.mark.usefixtures("flag_all")
@pytest.mark.parametrize(("policy", "statuses"), [("never", [0, 0]), ("new", [4, 0]), ("any", [4, 4])])
def test_flagged_images_set_exit_status(segmenter, capsys, policy, statuses):
    write_job(segmenter, f'exit_on_flagged = "{policy}"')
    for expected in statuses:
        assert main(["reprocess", "job.toml", "--quiet"]) == expected
        summary = json.loads(capsys.readouterr().out)
        assert (summary["flagged"], summary["flag_reasons"]["a"], summary["stale"]) == (2, "=blur", [])
    Path("day1/broken.png").write_bytes(b"no image")
    assert main(["reprocess", "job.toml", "--quiet"]) == 1


@pytest.mark.parametrize("mask_format", ["png", "tiff"])
def test_masks_of_release_0_2_are_assessed_without_rewriting(segmenter, read_table, mask_format):
    for day in ("day1", "day2"):
        segmenter.write_masks(day, "out", extras=["areas"], format=mask_format)
    areas, quality, mask = read_table("areas.csv"), read_table("quality.csv"), next(Path("out").glob("a.*"))
    convert_to_release_0_2()
    modification_time = mask.stat().st_mtime_ns
    assert segmenter.write_masks("day1", "out", format=mask_format).up_to_date == ("a", "b")
    rows = read_table("quality.csv")
    assert (rows["a"], rows["c"]["confidence"], read_table("areas.csv")) == (quality["a"], "", areas)
    assert mask.stat().st_mtime_ns == modification_time


def test_wrong_mask_of_release_0_2_is_replaced(segmenter, read_table):
    segmenter.write_masks("day1", "out", extras=["areas"])
    wrong_mask = encode_mask(np.zeros((48, 64), np.int16), segmenter.model_.encoding)
    write_png("out/a.png", wrong_mask, read_stamp("out/a.png"))
    convert_to_release_0_2()
    outcome = segmenter.write_masks("day1", "out")
    assert (outcome.written, outcome.up_to_date) == (("a",), ("b",))
    assert_array_equal(Image.open("out/a.png"), segmenter.predict("day1/a.png"))
    assert read_table("areas.csv")["a"] == count_pixels(segmenter, "a")


def test_tables_are_not_read_as_manifests(segmenter):
    shutil.copytree("day1", "set/images")
    segmenter.write_masks("set/images", "set/masks", extras=["areas"])
    assert [(sample.name, bool(sample.labels)) for sample in open_dataset("set")] == [("a", 1), ("b", 1)]
    segmenter.write_masks("day1", "day1", extras=["areas"], format="tiff")
    assert not open_inputs(["day1"]).problems
    assert segmenter.write_masks("day1", "day1", format="tiff").up_to_date == ("a", "b")

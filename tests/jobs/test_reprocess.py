import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pottics_dask import Segmenter
from pottics_dask.data import Source
from pottics_dask.execution import local
from pottics_dask.jobs.job_file import read_job
from pottics_dask.pipeline.prediction import ledger

pytestmark = pytest.mark.usefixtures("deployment")


def edit(old, new):
    Path("job.toml").write_text(Path("job.toml").read_text().replace(old, new))


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read. All count as old enough for their times to be trusted."""
    names, opened, stamp = [], Source.open, ledger.read_stamp
    monkeypatch.setattr(ledger, "TIMESTAMP_RESOLUTION", -1)
    monkeypatch.setattr(Source, "open", lambda self: names.append(Path(str(self)).name) or opened(self))
    monkeypatch.setattr(ledger, "read_stamp", lambda path: names.append(Path(path).name) or stamp(path))
    return names


def test_with_nothing_new_no_file_is_read_and_no_cluster_starts(job, masks, contents, reads, monkeypatch):
    edit("settle = 0", 'settle = 0\nextras = "areas"\nsummary = "last.json"')
    first = job()
    assert (len(first["done"]), first["records"]["computed"]["proposals"]) == (4, 4)
    assert {"listing", "planning", "reading", "proposals", "inference", "writing"} < first["seconds"].keys()
    written = contents("out")
    assert written.keys() - masks.keys() == {"areas.csv"}
    assert masks.items() < written.items()
    edit("workers = 0", "")
    monkeypatch.delattr(local, "local_client")
    reads.clear()
    second = job()
    assert (second["done"], second["reused"], reads, contents("out")) == ([], 4, ["job.toml"], written)
    assert json.loads(Path("last.json").read_text()) == second


def test_only_new_and_changed_images_are_done(job, masks, reads):
    images = [Path(f"photos/test_00{index}.png") for index in range(2)]
    for path in images:  # uncompressed, so that their sizes are equal
        Image.open(path).save(path, compress_level=0)
    job()
    before = images[0].stat()
    time.sleep(0.02)
    images[0].write_bytes(images[1].read_bytes())
    os.utime(images[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert images[0].stat().st_size == before.st_size
    shutil.copy("scenes/images/train/train_000.png", "photos/new.png")
    Path("photos/test_002.png").touch()
    summary = job()
    assert (summary["done"], summary["records"]["computed"]["proposals"]) == (["new", "test_000"], 1)
    assert Path("out/test_000.png").read_bytes() == Path("out/test_001.png").read_bytes()


def test_a_new_model_redoes_no_proposals_even_after_gc(job, pottics, quick):
    for _ in range(3):
        job()
    assert pottics("gc --keep 1")[0] == 0
    Segmenter(store="other", workers=0, **quick | {"seed": 1}).fit("scenes").save("model")
    summary = job()
    assert (len(summary["done"]), summary["records"]["reused"]["proposals"]) == (4, 4)
    assert summary["records"]["computed"] == {}


def test_removed_inputs_and_stale_outputs_are_reported_and_kept(job, deployment):
    job()
    Path("photos/test_000.png").unlink()
    Path("photos/test_001.png").write_bytes(b"no image")
    shutil.copy("photos/test_002.png", "out/mine.png")
    stale = [str(deployment / f"out/test_00{index}.png") for index in range(2)]
    for removed in (["test_000"], []):
        summary = job(status=1)
        assert (summary["removed"], summary["stale"], list(summary["failed"])) == (
            removed,
            stale,
            ["test_001"],
        )
    assert len(list(Path("out").glob("*.png"))) == 5


def test_an_emptied_source_is_no_error_but_a_missing_one_is(job, pottics, deployment):
    names = job()["done"]
    shutil.rmtree("photos")
    assert pottics("reprocess job.toml")[0] == 2
    Path("photos").mkdir()
    summary = job()
    assert (summary["removed"], len(summary["stale"]), summary["empty"]) == (
        names,
        4,
        [f"{deployment}/photos"],
    )


def test_one_source_never_takes_the_names_of_another(job, masks):
    edit('"photos"', '["a/day", "b/day"]')
    for camera in "ab":
        Path(camera, "day").mkdir(parents=True)
    shutil.copy("photos/test_000.png", "b/day/1.png")
    assert job()["done"] == ["b/day/1"]
    shutil.copy("photos/test_001.png", "a/day/1.png")
    assert job()["done"] == ["a/day/1"]
    assert Path("out/a/day/1.png").read_bytes() == masks["test_001.png"]
    assert Path("out/b/day/1.png").read_bytes() == masks["test_000.png"]


def test_a_folder_of_masks_belongs_to_one_job(job, pottics, masks, contents):
    job()
    Path("more").mkdir()
    shutil.copy("photos/test_001.png", "more/test_000.png")
    Path("other.toml").write_text('store = "other"' + Path("job.toml").read_text().replace("photos", "more"))
    status, _, err = pottics("reprocess other.toml")
    assert (status, contents("out")) == (2, masks)
    assert "job.toml. Give each job an `out` of its own" in err
    Path("job.toml").rename("moved.toml")
    assert json.loads(pottics("reprocess moved.toml")[1])["reused"] == 4


def test_masks_beside_a_folder_of_images_change_neither_names_nor_inputs(job):
    edit('"photos"', '"site"')
    edit('"out"', '"site/masks"')
    shutil.copytree("photos", "site/images")
    shutil.copytree("photos", "site/more")
    assert [(len(run["done"]), run["reused"], run["labels"]) for run in (job(), job())] == [
        (8, 0, []),
        (0, 8, []),
    ]


def test_labels_among_the_photos_are_named(job, pottics, deployment):
    shutil.copy("scenes/masks/test/test_000.png", "photos/test_000_mask.png")
    assert job()["labels"] == [f"{deployment}/photos/test_000_mask.png"]
    _, out, err = pottics("predict model photos --out out --workers 0")
    assert "1 passed over as labels" in out and "test_000_mask.png" in err


@pytest.mark.parametrize(
    ("out", "added", "failed"),
    [
        ("photos", ["b.png"], ["b"]),  # its mask would replace it
        ("out", ["b.jpg", "overlays/b.jpg"], ["b", "overlays/b"]),
        ("out", ["a.png/b.jpg"], ["a.png/b"]),  # a's mask has its folder's name
        ("out", ["n" * 251 + ".jpg", "n" * 251 + ".png"], ["n" * 251 + "_jpg", "n" * 251 + "_png"]),
    ],
)
def test_an_image_whose_output_has_no_place_fails_alone(job, out, added, failed):
    edit('"out"', f'"{out}"\nextras = "overlays"\noverwrite = true')
    shutil.rmtree("photos")
    for name in ["a.jpg", *added]:
        Path("photos", name).parent.mkdir(exist_ok=True)
        shutil.copy("scenes/images/test/test_000.png", f"photos/{name}")
    for done in (["a"], []):
        summary = job(status=1)
        assert (summary["done"], list(summary["failed"])) == (done, failed)


def test_the_area_table_follows_the_model_and_takes_any_name(job, pottics, quick):
    edit("settle = 0", 'settle = 0\nextras = "areas"')
    Path("photos/test_000.png").rename(os.fsdecode(b"photos/caf\xe9.png"))
    job()
    table = Path("scenes/classes.csv")
    table.write_text(table.read_text().replace("horse", "pony"))
    Segmenter(workers=0, **quick).fit("scenes").save("model")
    job()
    header, first, *_ = (text := Path("out/areas.csv").read_text("utf-8-sig")).splitlines()
    assert (header.split(",")[5], first.split(",")[0]) == ("pony", "caf\\udce9")
    Path("out/areas.csv").write_text(text.replace("\n", ",checked\n"), "utf-8-sig")
    assert "set overwrite = true" in pottics("reprocess job.toml")[2]


def test_a_file_that_is_still_arriving_waits(job, monkeypatch):
    edit("settle = 0", "settle = 3600")
    os.utime("photos/test_000.png", (0, 0))  # as `cp -p` and rsync leave it
    summary = job()
    assert (len(summary["waiting"]), summary["done"], Path("out").exists()) == (4, [], False)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3601)
    assert len(job()["done"]) == 4


def test_a_corrected_mask_is_kept_and_the_rest_go_on(job):
    job()
    Image.new("L", (96, 72)).save("out/test_000.png")
    Path("out/test_001.png").unlink()
    summary = job(status=1)
    assert (summary["done"], np.array(Image.open("out/test_000.png")).max()) == (["test_001"], 0)
    assert "edited since" in summary["failed"]["test_000"]


def test_masks_beside_their_photos_keep_their_names(job):
    Image.open("photos/test_000.png").save("out.jpg")
    shutil.rmtree("photos")
    Path("photos").mkdir()
    Path("out.jpg").rename("photos/a_b.jpg")
    edit('"out"', '"photos"')
    assert [job()["done"] for _ in range(2)] == [["a_b"], []]


def test_a_dry_run_writes_nothing(job):
    edit("settle = 0", 'settle = 0\nsummary = "last.json"')
    before = set(Path().rglob("*"))
    assert len(job("reprocess --dry-run")["done"]) == 4
    assert set(Path().rglob("*")) == before


def test_an_error_replaces_the_last_summary_and_shows_in_status(job, pottics):
    edit("settle = 0", 'settle = 0\nsummary = "last.json"')
    job()
    Path("model").unlink()
    assert pottics("reprocess job.toml")[:2] == (2, "")
    assert "cannot read the model" in json.loads(Path("last.json").read_text())["error"]
    assert "cannot read the model" in pottics("status")[1]


def test_paths_start_at_the_job_file(deployment, monkeypatch):
    edit("workers = 0", 'scheduler = "node1:8786"')
    edit('"photos"', '["photos", "~/more", "s3://bucket/photos"]')
    monkeypatch.chdir("photos")
    job = read_job("../job.toml")
    assert (job.model, job.store, job.scheduler) == (
        f"{deployment}/model",
        f"{deployment}/.pottics",
        "node1:8786",
    )
    assert job.reprocess.source == (f"{deployment}/photos", f"{Path.home()}/more", "s3://bucket/photos")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("workers = 0", 'file = "other.toml"', "There is no key 'file'"),
        ("settle", "setle", "no key 'reprocess.setle'. Did you mean 'settle'?"),
        ("[reprocess]", "[reproces]", "Did you mean 'reprocess'?"),
        ("settle = 0", 'store = "s"', "It belongs above the first table"),
        ("[reprocess]", "", "It belongs under [reprocess]"),
        ('out = "out"', "", "'reprocess.out' is missing"),
        ("settle = 0", 'settle = "soon"', "'reprocess.settle' is 'soon'. Give a number"),
        ("workers = 0", "workers = true", "Give a whole number"),
        ("settle = 0", "settle = -1", "0 or more"),
        ("settle = 0", 'method = "best"', "Give one of pottics"),
        ("settle = 0", 'extras = ["overlay"]', "no output 'overlay'"),
        ("settle = 0", 'summary = "model"', "would be overwritten"),
        ("settle = 0", '[retrain]\nlabels = "a"\nsettings.topcis = 3', "Did you mean 'topics'?"),
        ('"photos"', "photos", "line 6"),
    ],
)
def test_a_mistake_in_the_job_file_is_named(pottics, old, new, named):
    edit(old, new)
    status, out, err = pottics("reprocess job.toml")
    assert (status, out) == (2, "")
    assert named in err


def test_the_example_job_is_valid():
    job = read_job(Path(__file__).parents[2] / "jobs/job.toml")
    assert job.reprocess.out and job.retrain.labels

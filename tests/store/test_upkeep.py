import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from pottics_dask.io import files
from pottics_dask.store import Key, Store, runs, upkeep

pytestmark = pytest.mark.usefixtures("deployment")


@dataclass(frozen=True)
class Number:
    value: int


@pytest.fixture
def store(deployment):
    return str(deployment / "store")


def use(store, *values):
    for value in values:
        Store(store).remember(Key.of("numbers", value), Number, lambda value=value: Number(value))


def held(store):
    return [value for value in range(9) if Path(Store(store).path(Key.of("numbers", value))).exists()]


def age(*paths):
    for path in paths:
        os.utime(path, (time.time() - 10 * runs.LEASE,) * 2)


def test_gc_keeps_what_each_jobs_last_runs_need(store, monkeypatch):
    for place, values in (("a", [0, 1]), ("b", [2]), ("a", [1, 3]), ("a", [4])):
        with runs.logged(store, "test", place):
            use(store, *values)
    assert (upkeep.collect(store, 2, None, dry_run=True)["numbers"].files, held(store)) == (
        1,
        [0, 1, 2, 3, 4],
    )
    for keep, left in ((2, [1, 2, 3, 4]), (1, [2, 4])):
        upkeep.collect(store, keep, None)
        assert held(store) == left
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 2 * 86400)
    assert upkeep.collect(store, 1, days=3) == {}
    upkeep.collect(store, 1, days=1)
    assert upkeep.holdings(store) == {}


def test_gc_spares_a_live_run_and_an_interrupted_one_until_it_is_redone(store):
    use(store, 0)
    age(*Path(store).rglob("*.zip"))
    with pytest.raises(KeyboardInterrupt), runs.logged(store, "test", "a"):
        use(store, 1)
        upkeep.collect(store, 0, 0)
        raise KeyboardInterrupt
    upkeep.collect(store, 1, None)
    assert held(store) == [1]
    with runs.logged(store, "test", "a"):
        use(store, 2)
    upkeep.collect(store, 1, None)
    assert held(store) == [2]


def test_a_lease_is_renewed_and_expires_without_that(store, monkeypatch):
    monkeypatch.setattr(runs, "_RENEWAL", 0.01)
    with runs.logged(store, "test", "a"):
        first, deadline = upkeep.latest_runs(store, 1)[0], time.monotonic() + 60
        while upkeep.latest_runs(store, 1)[0].alive == first.alive:
            assert time.monotonic() < deadline
    assert first.state == "running"
    monkeypatch.setattr(time, "time", lambda: first.alive + runs.LEASE + 1)
    assert first.state == "killed"


def test_gc_touches_only_its_own_files(store, job, pottics):
    job()
    record = next(Path(".pottics").rglob("*.zarr.zip"))
    shutil.copytree(record.parents[1], "elsewhere")
    Path(".pottics/v1/linked").symlink_to("../../elsewhere")
    theirs = [
        record.with_name("mine.zarr.zip"),
        Path(".pottics/v1/runs/notes.json"),
        Path(".pottics/a.partial"),
    ]
    abandoned, fresh = (record.with_name(files.draft_name()) for _ in range(2))
    for path in (*theirs, abandoned, fresh):
        path.touch()
    age(*theirs, abandoned)
    assert "Would free" in pottics("gc --keep 0 --dry-run")[1]
    assert record.exists()
    assert pottics("gc --keep 0")[0] == 0
    assert {path for path in Path(".pottics").rglob("*.*") if "linked" not in path.parts} == {*theirs, fresh}
    assert len(list(Path("elsewhere").rglob("*.zip"))) == 4
    assert "is no store" in pottics("gc --store photos")[2]


def test_status_tells_what_is_held_and_how_runs_went(job, pottics):
    job()
    Path("photos/bad.png").touch()
    job(status=1)
    assert pottics("evaluate model scenes --workers 0")[0] == 0
    status = json.loads(pottics("status --json")[1])
    sizes = [path.stat().st_size for path in Path(".pottics/v1/proposals").rglob("*.zip")]
    assert status["stages"]["proposals"] == {"files": 4, "bytes": sum(sizes)}
    assert [(run["command"], run["outcome"]) for run in status["runs"]] == [
        ("evaluate", "done"),
        *[("reprocess", "done")] * 2,
    ]
    assert "4 reused, 1 failed" in pottics("status")[1]


@pytest.mark.parametrize(
    "command",
    ["status", "gc", "reprocess job.toml", "predict model photos --out out", "evaluate model scenes"],
)
def test_a_store_of_a_newer_format_is_refused(pottics, command):
    Path(".pottics/v2/runs").mkdir(parents=True)
    status, _, err = pottics(command)
    assert (status, list(Path(".pottics").iterdir())) == (2, [Path(".pottics/v2")])
    assert "format 2, newer than 1" in err


def test_damage_anywhere_in_the_store_is_repaired(job, masks, contents):
    job()
    for index, path in enumerate(path for path in Path(".pottics").rglob("*.*") if path.is_file()):
        data = bytearray(path.read_bytes())
        data[len(data) // 4] ^= 4
        path.write_bytes(data if index % 2 else data[:-20])
    shutil.rmtree("out")
    job()
    assert contents("out") == masks

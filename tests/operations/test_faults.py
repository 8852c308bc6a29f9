"""Real processes, killed and starved. Each result must equal an undisturbed run's."""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

import psutil
import pytest
from distributed.system import MEMORY_LIMIT

from pottics_dask import Segmenter
from pottics_dask.execution.local import local_client
from pottics_dask.execution.progress import Progress

pytestmark = pytest.mark.slow

TRAIN = "pottics_dask train scenes --model new --config quick.toml"
PREDICT = "pottics_dask predict model photos --out out"
NO_RETRIES = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}  # which also blames the innocent soonest


def ended(process):
    """Its status and its output, once nothing that it started is left."""
    status, deadline = process.wait(300), time.monotonic() + 30

    def orphans():
        for other in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                    yield other

    while left := list(orphans()):
        assert time.monotonic() < deadline, left
        time.sleep(0.1)
    return status, process.log.read_text()


def remove_failed_rows(outputs):
    """Return `outputs` without the rows of the poisoned images, which quality.csv must have."""
    table, count = re.subn(rb"(?m)^\w*poison,,,true,.*\n", b"", outputs["quality.csv"])
    assert count
    return outputs | {"quality.csv": table}


def published():
    return {path: path.stat().st_mtime_ns for path in Path(".pottics").rglob("*.zarr.zip")}


def test_training_goes_on_when_a_worker_is_killed_in_every_stage(quick, model_file, monkeypatch):
    track, struck = Progress.track, []

    def strike(moment):
        if moment not in struck:
            client.wait_for_workers(2, timeout=120)
            pids = client.run(os.getpid)
            busy = {worker: len(tasks) for worker, tasks in client.processing().items()}
            victim = psutil.Process(pids[max(pids, key=busy.get)])
            victim.kill()
            while pids.keys() <= client.nthreads().keys():
                time.sleep(0.05)
            struck.append(moment)

    @contextlib.contextmanager
    def striking(self, label, total):
        with track(self, label, total):
            yield lambda count: strike(label)

    monkeypatch.setattr(Progress, "track", striking)
    monkeypatch.setattr(Progress, "say", lambda self, text: text.startswith("CRF round") and strike("CRF"))
    with local_client(2) as client:
        Segmenter(**quick).fit("scenes", client=client).save("new")
    assert {"checking", "proposals", "features", "classifiers", "regions", "CRF"} <= set(struck)
    assert Path("new").read_bytes() == model_file.read_bytes()


def test_training_resumes_after_each_kind_of_stop(spawn, pottics, model_file):
    stops = [
        (("os.link", "/proposals/", "ctrl_c"), 2, 130),
        (("os.link", "/classifiers/", "terminate"), 1, 143),
        (("os.link", "/crf/", "kill"), 0, -9),
        (("os.rename", "/new$", "kill"), 0, -9),
    ]
    for fault, workers, expected in stops:
        before = published()
        status, log = ended(spawn(f"{TRAIN} --workers {workers}", [fault]))
        assert (status, Path("new").exists(), "Traceback" in log) == (expected, False, False), log
        assert before.items() <= published().items()
        assert pottics("gc")[0] == 0
    assert [state in pottics("status")[1] for state in ("done", "killed")] == [True, False]
    before = published()
    assert ended(spawn(f"{TRAIN} --workers 0"))[0] == 0
    assert (Path("new").read_bytes(), published()) == (model_file.read_bytes(), before)


def test_a_killed_prediction_shows_whole_masks_and_loses_nothing(spawn, pottics, masks, contents):
    assert ended(spawn(f"{PREDICT} --workers 1", [("os.rename", "out/test_002", "kill")]))[0] == -9
    assert contents("out") and contents("out").items() < masks.items()
    assert "killed" in pottics("status")[1]
    before = published()
    for _ in range(2):
        assert pottics("gc --keep 1")[0] == 0
        assert pottics("predict model photos --out out --workers 0")[0] == 0
    assert contents("out") == masks
    assert before.items() <= published().items()
    assert not list(Path("out").glob("*.partial"))


def test_two_jobs_share_a_store_with_gc(spawn, pottics, masks, contents, model_file):
    pause = [("os.link", "/classifiers/", "pause"), ("os.rename", "out/test_003", "pause")]
    jobs = [spawn(f"{TRAIN}{suffix} --workers 0", pause) for suffix in ("", " --model other")]
    jobs += [spawn(f"{PREDICT} --workers 0", pause) for _ in range(2)]
    while any(job.poll() is None for job in jobs):
        if Path("paused").exists():
            before = published()
            assert pottics("gc --keep 1")[0] == 0
            assert Path("go").exists() or before.keys() <= published().keys()
            Path("go").touch()
        time.sleep(0.2)
    assert [job.returncode for job in jobs] == [0] * 4
    assert Path("new").read_bytes() == Path("other").read_bytes() == model_file.read_bytes()
    assert contents("out") == masks


@pytest.mark.parametrize("action", ["crash", "exhaust"])
def test_an_image_that_takes_its_worker_down_fails_alone(spawn, masks, contents, action):
    shutil.copy("photos/test_000.png", "photos/test_001_poison.png")
    limit = {"DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE": str(8e8 / MEMORY_LIMIT), "HOARD": str(8 * 10**8)}
    faults = [("open", "photos/.*poison", action)]
    status, log = ended(spawn(f"{PREDICT} --workers 1", faults, **NO_RETRIES, **limit))
    assert (status, remove_failed_rows(contents("out"))) == (1, masks), log
    assert "test_001_poison.png: crashed its worker" in log
    if action == "crash":  # a lone image would otherwise be tried in the driver itself
        assert ended(spawn(PREDICT, faults, CRASH_DRIVER="1", **NO_RETRIES))[0] == 1


def test_a_small_prediction_outlives_an_image_that_crashes_the_decoder(spawn, masks, contents):
    for name in ("poison", "test_001_poison"):
        shutil.copy("photos/test_000.png", f"photos/{name}.png")
    for _ in range(2):
        status, log = ended(spawn(PREDICT, [("open", "photos/.*poison", "crash")], CRASH_DRIVER="1"))
        assert (status, log.count("poison.png: crashed the decoder")) == (1, 2), log
        assert remove_failed_rows(contents("out")) == masks


def test_training_names_an_image_that_crashes_and_can_go_on_without_it(spawn, model_file):
    for kind in ("images", "masks"):
        shutil.copy(f"scenes/{kind}/test/test_000.png", f"scenes/{kind}/train/poison.png")
    faults = [("open", "images/train/poison", "crash")]
    status, log = ended(spawn(f"{TRAIN} --workers 1 --skip-bad", faults, **NO_RETRIES))
    assert (status, Path("new").read_bytes()) == (1, model_file.read_bytes()), log
    assert "poison.png: crashed its worker" in log


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(("place", "workers"), [("proposals/..", 1), ("out", 0), ("", 0)])
def test_a_full_disk_is_named_and_loses_nothing(spawn, pottics, masks, contents, place, workers):
    pottics("predict model photos/test_000.png --out out --workers 0")
    before = contents("out"), published()
    status, log = ended(
        spawn(f"{PREDICT} --workers {workers}", [("open", rf"{place}/\.\w+\.partial", "fill_disk")])
    )
    assert (status, "Traceback" in log, contents("out")) == (2, False, before[0]), log
    assert "No space left on device" in log
    assert before[1].items() <= published().items()
    assert not list(Path().rglob("*.partial"))
    assert (pottics("predict model photos --out out --workers 0")[0], contents("out")) == (0, masks)

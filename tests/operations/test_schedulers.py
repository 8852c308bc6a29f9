"""Clusters that somebody else started, on loopback."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import dask
import pytest
from distributed import Client, Security

import pottics_dask
from pottics_dask import InputError, Segmenter, open_dataset
from pottics_dask.execution.cluster import Cluster
from pottics_dask.execution.local import local_client
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.remote import why_stalled
from pottics_dask.execution.resources import Resources

pytestmark = pytest.mark.slow

JOBS = Path(__file__).parents[2] / "jobs"
LOOPBACK = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file scheduler.json"
SCHEDULER, WORKER = f"dask scheduler --port 0 {LOOPBACK}", f"dask worker --nthreads 1 --no-nanny {LOOPBACK}"
PREDICT = "predict model photos --out out --scheduler scheduler.json"


def test_training_over_tls_with_a_worker_that_joins_halfway(spawn, quick, model_file, monkeypatch):
    keys = Security.temporary()
    Path("key").write_text(keys.tls_client_key)
    Path("cert").write_text(keys.tls_client_cert)
    tls = {role: {"key": "key", "cert": "cert"} for role in ("scheduler", "worker", "client")}
    settings = {"distributed": {"comm": {"require-encryption": True, "tls": tls | {"ca-file": "cert"}}}}
    Path("dask.yaml").write_text(str(settings))
    spawn(f"{SCHEDULER} --protocol tls", DASK_CONFIG="dask.yaml")
    spawn(f"{WORKER} --protocol tls", DASK_CONFIG="dask.yaml")
    homes, submit = [], Cluster._submit

    def join(self, text):
        if text.startswith("CRF round 1"):
            spawn(f"{WORKER} --protocol tls", DASK_CONFIG="dask.yaml")
            with Client(scheduler_file="scheduler.json", set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            time.sleep(1)

    monkeypatch.setattr(Progress, "say", join)
    monkeypatch.setattr(
        Cluster, "_submit", lambda self, home, call: homes.append(home) or submit(self, home, call)
    )
    merged = dask.config.merge(dask.config.config, settings)["distributed"]["comm"]
    with dask.config.set({"distributed.comm": merged, "scheduler-file": "scheduler.json"}):
        Segmenter(**quick).fit("scenes").save("new")
    assert Path("new").read_bytes() == model_file.read_bytes()
    assert [home[:6] for home in set(homes) - {None}] == ["tls://"] * 2


def test_shards_move_to_new_workers_and_off_dead_ones():
    def pids():
        time.sleep(1)
        return Counter(workers.gather([workers.submit(lambda shard: shard, shard) for shard in shards]))

    with local_client(1) as client:
        workers = Cluster(client, Progress(False))
        shards = workers.spread(lambda part: os.getpid(), range(6))
        (first,) = pids()
        client.cluster.scale(2)
        client.wait_for_workers(2)
        assert (sorted(pids().values()), pids()[first]) == ([3, 3], 3)
        addresses = client.nthreads().keys()
        os.kill(first, 9)
        while len(client.nthreads().keys() - addresses) < 1:
            time.sleep(0.1)
        assert (sorted(pids().values()), pids()[first]) == ([3, 3], 0)


def test_a_long_plan_is_submitted_a_little_at_a_time():
    with local_client(1) as client:
        results = Cluster(client, Progress(False)).map("", abs, range(100_000))
        for expected, found in zip(range(500), results, strict=False):
            assert found == expected
        assert len(client.cluster.scheduler.tasks) < 100


def test_unfit_workers_are_refused_before_any_work(spawn, pottics, folder, monkeypatch, masks, contents):
    def refusal(command):
        status, _, err = pottics(command)
        assert (status, list(Path().rglob("*.zarr.zip"))) == (2, [])
        return err

    spawn(SCHEDULER)
    Path("node").mkdir()
    spawn(WORKER.replace("scheduler.json", "../scheduler.json"), cwd="node")
    with monkeypatch.context() as patch:
        patch.setattr(pottics_dask, "__version__", "99")
        assert "but this is 99" in refusal(PREDICT)
    private = "/proc/self/cwd"  # one name for a different folder in each process, as a node's own disk is
    assert "cannot see the data" in refusal(PREDICT.replace("photos", f"{private}/photos"))
    assert "cannot see the store" in refusal(f"{PREDICT} --store {private}/store")
    assert "cannot see the output folder" in refusal(f"{PREDICT} --out {private}/out")
    assert (pottics(PREDICT)[0], contents("out")) == (0, masks)


def test_every_kind_of_task_checks_a_worker_that_joins_later():
    jobs = [
        lambda workers: list(workers.map("", abs, [1])),
        lambda workers: workers.keep("", abs, [1]),
        lambda workers: workers.collect("", [(abs, 1)]),
        lambda workers: workers.gather([workers.submit(abs, 1)]),
        lambda workers: workers.gather([workers.share(1)]),
        lambda workers: workers.gather(workers.spread(abs, [1])),
    ]
    with (
        local_client(1) as client,
        Resources(".pottics", client=client).start(open_dataset("scenes")) as workers,
    ):
        for job in jobs:
            job(workers)
        client.restart()
        client.run(exec, "import pottics_dask; pottics_dask.__version__ = '99'", {})
        for job in jobs:
            with pytest.raises(InputError, match="joined later has pottics_dask 99"):
                job(workers)


def test_a_worker_comes_back_however_long_its_restart_takes():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": 0}), local_client(1) as client:
        (nanny,), killed = client.cluster.workers.values(), set()
        while len(killed) < 3:  # the second and third as they start
            if (pid := nanny.pid) and pid not in killed:
                os.kill(pid, 9)
                killed.add(pid)
            time.sleep(0.05)
        assert client.submit(os.getpid).result(timeout=60) not in killed


def test_waiting_has_an_end(spawn, pottics, monkeypatch):
    with dask.config.set({"pottics.wait": 1}):
        assert "no such file after 1 s" in pottics(PREDICT)[2]
    spawn(SCHEDULER)
    with (
        Client(scheduler_file="scheduler.json", set_as_default=False) as client,
        dask.config.set({"pottics.wait": 1}),
    ):
        assert "no worker for 1 s" in pottics(PREDICT)[2]
        worker, track = spawn(WORKER), Progress.track
        client.wait_for_workers(1, timeout=120)
        monkeypatch.setattr(Progress, "track", lambda *arguments: worker.kill() or track(*arguments))
        status, _, err = pottics(PREDICT)
    assert (status, "no worker for 1 s" in err) == (2, True)


def test_an_adaptive_cluster_is_made_to_start_its_first_worker(masks, contents):
    with local_client(1) as client, dask.config.set({"pottics.wait": 60}):
        client.cluster.adapt(maximum=1, interval="200ms")
        while client.nthreads():
            time.sleep(0.1)
        Segmenter.load("model", verbose=False).write_masks("photos", "out", client=client)
    assert contents("out") == masks


def test_workers_that_stay_paused_for_memory_are_named(spawn, pottics):
    spawn(SCHEDULER)
    spawn(WORKER, DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE="0.000001")
    with Client(scheduler_file="scheduler.json", set_as_default=False) as client:
        while "paused" not in str(client.run_on_scheduler(why_stalled)):
            time.sleep(0.1)
    with dask.config.set({"pottics.wait": 1}):
        status, _, err = pottics(PREDICT)
    assert (status, "short of memory" in err) == (2, True)


def test_a_cluster_may_be_empty_while_it_has_no_task():
    with (
        local_client(1) as client,
        dask.config.set({"pottics.wait": 0.4}),
        Cluster(client, Progress(False)).watched() as workers,
    ):
        client.cluster.scale(0)
        time.sleep(3)
        assert workers._stalled is None


@pytest.fixture
def deployed(folder):
    """The example job's files, and the environment of a user who has installed the package."""
    shutil.copy("model", "serving.pottics")
    Path("job.toml").write_text(
        (JOBS / "job.toml").read_text().replace("[reprocess]", "[reprocess]\nsettle = 0")
    )
    shutil.move("scenes", "labelled")
    return os.environ | {"PATH": f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_the_cron_example_runs(deployed, folder, masks, contents, model_file):
    shutil.copytree(model_file.parent / "store", ".pottics")
    Path("job.toml").write_text("workers = 0\n" + Path("job.toml").read_text())
    commands = re.findall(r"^[\d*]\S*(?: \S+){4} (.+)", (JOBS / "crontab").read_text(), re.MULTILINE)
    for command in commands:
        subprocess.run(command, shell=True, check=True, cwd="/", env=deployed | {"JOB": str(folder)})
    assert len(commands) == 3
    assert masks.items() < contents("masks").items()
    assert "unchanged" in Path("retrain.json").read_text()


@pytest.mark.skipif(
    not (shutil.which("openssl") and sys.platform == "linux"), reason="needs openssl and Linux"
)
def test_the_sbatch_example_runs(deployed, masks, contents):
    """On one task, with a stand-in for srun."""
    Path("bin").mkdir()
    Path("bin/srun").write_text('#!/bin/sh\nexec "$@"\n')
    Path("bin/srun").chmod(0o755)
    slurm = {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_CPU": "2048", "INTERFACE": "lo"}
    subprocess.run(
        ["bash", JOBS / "reprocess.sbatch", "job.toml"], check=True, env=deployed | slurm, timeout=300
    )
    assert masks.items() < contents("masks").items()
    assert [*Path().glob(".tls*"), *Path().glob("scheduler*")] == []

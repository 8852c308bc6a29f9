import os
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Security

from pottics_dask import Segmenter, open_dataset
from pottics_dask.execution import local
from pottics_dask.execution.cluster import Cluster
from pottics_dask.execution.local import local_client
from pottics_dask.execution.progress import Progress


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {c.laddr for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}


@pytest.fixture(scope="module")
def client():
    before = listening()
    with local_client(2) as client:
        client.new_ports = listening() - before
        yield client


@pytest.mark.parametrize("workers", [1, 2])
def test_any_number_of_workers_gives_the_same_model(workers, scenes, quick, model_file, tmp_path):
    Segmenter(store=tmp_path / "store", workers=workers, **quick).fit(scenes).save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == model_file.read_bytes()


def test_work_runs_in_other_processes_in_order(client):
    results = list(Cluster(client, Progress(False)).map("", lambda item: (item, os.getpid()), range(300)))
    assert [item for item, _ in results] == list(range(300))
    assert {pid for _, pid in results} == set(client.run(os.getpid).values()) - {os.getpid()}


def test_shards_are_dealt_to_every_worker(client):
    workers = Cluster(client, Progress(False))
    assert len(set(workers.gather(workers.spread(lambda part: os.getpid(), [0, 1])))) == 2


def test_every_port_is_on_loopback_and_answers_nobody_without_the_key(client):
    ours = {client.scheduler.address, *client.nthreads()}
    ours |= {nanny.address for nanny in client.cluster.workers.values()}
    assert {f"tls://{ip}:{port}" for ip, port in client.new_ports} == ours
    assert len(ours) == 5 and all(address.startswith("tls://127.0.0.1:") for address in ours)

    def answer(address, security):
        """What a Dask server sends first, which it does to anybody whom it lets in."""
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=30) as link:
            try:
                if security is None:
                    link.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                    return link.recv(99).partition(b"HTTP")[1]
                context = security.get_connection_args("client")["ssl_context"]
                context.verify_mode = ssl.CERT_NONE  # so that only the server can refuse
                with context.wrap_socket(link) as encrypted:
                    return encrypted.recv(1)
            except (ssl.SSLError, ConnectionError):
                return b""

    other = Security.temporary()
    for address in ours:
        assert [bool(answer(address, key)) for key in (client.security, other, None)] == [True, False, False]


def test_the_workers_scratch_folder_is_private(client):
    for folder in client.run(lambda dask_worker: dask_worker.local_directory).values():
        (private,) = (parent for parent in Path(folder).parents if parent.name.startswith("pottics-"))
        assert private.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("cores", "gigabytes", "expected"), [(20, 16, 10), (4, 64, 4), (8, 1, 1)])
def test_the_local_cluster_fits_cores_and_memory(cores, gigabytes, expected, monkeypatch):
    monkeypatch.setattr(local, "CPU_COUNT", cores)
    monkeypatch.setattr(local, "MEMORY_LIMIT", gigabytes * 10**9)
    monkeypatch.setattr(local, "_start", lambda count, stack: count)
    with local_client(None) as unasked, local_client(30) as asked:
        assert (unasked, asked) == (expected, 30)


def test_a_worker_goes_on_above_the_memory_at_which_dask_would_pause_it():
    with dask.config.set({"distributed.worker.memory.pause": 1e-6}), local_client(1) as client:
        time.sleep(0.5)  # Dask looks ten times a second
        assert client.submit(abs, -1).result(timeout=30) == 1


INTERRUPTED = """
import os, signal, threading, time, psutil
from pottics_dask.execution.local import local_client

def workers():
    return [child for child in psutil.Process().children() if "spawn_main" in " ".join(child.cmdline())]

def interrupt():
    while not workers():
        time.sleep(0.01)
    time.sleep(0.1)
    os.killpg(0, signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    with local_client(2):
        print("started")
except KeyboardInterrupt:
    loops = [thread for thread in threading.enumerate() if "loop" in thread.name]
    print(workers(), psutil.Process().net_connections(), loops)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_ctrl_c_while_the_cluster_starts_leaves_nothing():
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, start_new_session=True
    )
    assert (done.stdout, done.stderr) == ("[] [] []\n", "")


def test_a_users_client_or_scheduler_is_used_and_left_open(client, scenes, model_file, tmp_path):
    test = open_dataset(scenes, "test")
    here = Segmenter.load(model_file, store=tmp_path / "a", workers=0).evaluate(test).to_json()
    assert Segmenter.load(model_file, store=tmp_path / "b").evaluate(test, client=client).to_json() == here
    remote = Segmenter.load(model_file, store=tmp_path / "c", scheduler=client.scheduler.address)
    key, certificate = client.security.tls_client_key, client.security.tls_client_cert
    tls = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
    with dask.config.set({f"distributed.comm.tls.{name}": value for name, value in tls.items()}):
        assert remote.evaluate(test).to_json() == here
    assert client.submit(abs, -1).result() == 1


def test_a_script_needs_no_main_guard_and_keeps_its_environment(scenes, model_file, tmp_path):
    script = f"""
import os
from pottics_dask import Segmenter
print("started")
segmenter = Segmenter.load({str(model_file)!r}, workers=2, verbose=False)
before = os.environ.get("OMP_NUM_THREADS")
print(segmenter.evaluate({str(scenes)!r}).images, os.environ.get("OMP_NUM_THREADS") == before)
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n4 True\n", "")


def test_shards_are_rebuilt_when_a_worker_is_killed(client):
    workers = Cluster(client, Progress(False))
    shards = workers.spread(lambda part: (part, os.getpid()), [1, 2])
    psutil.Process(workers.gather(shards)[0][1]).kill()
    assert workers.gather([workers.submit(lambda shard: shard[0], shard) for shard in shards]) == [1, 2]


def test_a_stuck_worker_does_not_outlive_its_cluster():
    with local_client(1) as client:
        worker = psutil.Process(*client.run(os.getpid).values())
        worker.suspend()
    assert not psutil.wait_procs([worker], timeout=10)[1]

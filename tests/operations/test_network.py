"""A real S3 server, SeaweedFS, and a link to a worker that stalls and breaks. Everything is on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client

from pottics_dask import Segmenter
from pottics_dask.execution.progress import Progress
from pottics_dask.io import files

WEED = os.environ.get("WEED") or shutil.which("weed")
NO_DASHBOARD = "--no-dashboard --dashboard-address 127.0.0.1:0"
WORKER = f"dask worker --nthreads 1 --no-nanny {NO_DASHBOARD}"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not WEED, reason="needs SeaweedFS: set WEED to its path")]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    options = "-s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=. -s3.port.iceberg=0 -master.telemetry=false"
    options += " -master.volumeSizeLimitMB=64 -volume.max=100 -volume.minFreeSpace=100MiB"
    options += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    command = [WEED, "server", *options.split(), *map("-{}={}".format, names, ports)]
    keys = {"AWS_ACCESS_KEY_ID": "ambient", "AWS_SECRET_ACCESS_KEY": "dummy"}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=os.environ | keys, stdout=log, stderr=log)

    def listening():
        assert server.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports[0])) == 0

    try:
        wait_until(listening)
        yield ports[0]
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(s3_port, use_s3):
    use_s3(s3_port)
    with files.remote(url := f"s3://bucket{time.time_ns()}") as (system, name):
        system.mkdir(name)
    return url


def test_of_many_writers_exactly_one_wins(bucket):
    def wins(content):
        with contextlib.suppress(FileExistsError):
            files.write(f"{bucket}/record", content, replace=False)
            return content

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(wins, [bytes([writer]) * 9999 for writer in range(8)])))
    assert winners == [files.read(f"{bucket}/record")]


class Link:
    """A proxy from ports of its own to others on loopback. All its traffic can be held, or cut for good."""

    def __init__(self):
        self.flowing, self.sockets = threading.Event(), []
        self.flowing.set()

    def to(self, port):
        """An address that leads to the port."""
        listener = socket.create_server(("127.0.0.1", 0))
        self.sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"

    def _accept(self, listener, port):
        with contextlib.suppress(OSError):
            while True:
                self.sockets.append(near := listener.accept()[0])
                self.sockets.append(far := socket.create_connection(("127.0.0.1", port)))
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, target):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.flowing.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def cut(self):
        for each in self.sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.flowing.set()


def test_training_goes_on_when_a_workers_link_stalls_and_breaks(
    bucket, spawn, quick, model_file, monkeypatch
):
    """The link stalls at each of these moments, while the worker has a task. Then it recovers, or is cut."""
    plan = {"proposals": "recover", "features": "cut", "regions": "cut", "CRF round": "cut"}
    (port,) = free_ports(1)
    spawn(f"dask scheduler --host 127.0.0.1 --port {port} {NO_DASHBOARD}")
    spawn(f"{WORKER} --host 127.0.0.1 tcp://127.0.0.1:{port}")
    links, stalls, track = {}, {}, Progress.track

    def join():
        link, (listen,) = Link(), free_ports(1)
        links[address := link.to(listen)] = link
        spawn(
            f"{WORKER} {link.to(port)} --listen-address tcp://127.0.0.1:{listen} --contact-address {address}"
        )
        wait_until(lambda: address in (workers := client.nthreads()) and len(workers) == 2)
        time.sleep(1)  # until the run has seen it
        return address

    def stall(address, then):
        try:
            wait_until(lambda: client.processing()[address])
            time.sleep(2)
            assert client.processing()[address]
        finally:
            links[address].flowing.set() if then == "recover" else links.pop(address).cut()

    def strike(text):
        for moment in plan.keys() - stalls.keys():
            if text.startswith(moment):
                for earlier in stalls.values():
                    earlier.result()
                address = next(iter(links), None) or join()
                links[address].flowing.clear()
                stalls[moment] = pool.submit(stall, address, plan[moment])

    monkeypatch.setattr(
        Progress, "track", lambda self, label, total: strike(label) or track(self, label, total)
    )
    monkeypatch.setattr(Progress, "say", lambda self, text: strike(text))
    with (
        Client(f"tcp://127.0.0.1:{port}", timeout=120, set_as_default=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        Segmenter(store=f"{bucket}/store", **quick).fit("scenes", client=client).save("new")
    assert [stalls[moment].exception() for moment in plan] == [None] * len(plan)
    assert Path("new").read_bytes() == model_file.read_bytes()

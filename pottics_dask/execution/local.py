"""The local Dask cluster, which starts when the user names no other."""

import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT

from pottics_dask.io import credentials
from pottics_dask.io.temporary import create_temporary_directory, remove_orphaned_directories

_WORKER_MEMORY = 1_600_000_000  # bytes: what a worker needs to train on thousands of photos
_SETTINGS = {
    # Dask's default hands every freed array back to the system, to be faulted in for the next image.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    # With one heap, what a worker received for one stage is reused by its tasks in the next.
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,
    # A paused worker waits for its memory to fall. What it holds is a model or a network, so it never would.
    "distributed.worker.memory.pause": False,
    # Dask would drop, for good, a worker that is still restarting 15 s after its death.
    "distributed.deploy.lost-worker-timeout": "1000 days",
    "distributed.worker.profile.enabled": False,  # it takes the GIL a hundred times a second
    "distributed.admin.tick.interval": "500ms",
}


@contextlib.contextmanager
def local_client(workers: int | None, most: int = sys.maxsize) -> Iterator[Client]:
    """A client of new single-threaded worker processes, which no other user of the machine can reach.

    Parameters
    ----------
    workers : int or None
        How many to start. None starts one for each core, as far as memory allows.
    most : int
        No more are started than this, which is the number of tasks.
    """
    count = min(workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // _WORKER_MEMORY)), most)
    with contextlib.ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        # Spawning would run the user's script again in each worker, unless it goes by this name.
        main = sys.modules["__main__"]
        stack.callback(setattr, main, "__spec__", getattr(main, "__spec__", None))
        main.__spec__ = ModuleSpec("__main__", None)
        # Workers import from their scratch folder, and Dask's own may belong to another user.
        if parent_directory := dask.config.get("temporary-directory", None):
            remove_orphaned_directories(parent_directory)
        scratch = str(stack.enter_context(create_temporary_directory(parent_directory)))
        stack.enter_context(dask.config.set(_SETTINGS | {"temporary-directory": scratch}))
        # Dask cannot close a half-started cluster. In a thread, the start runs to its end despite Ctrl-C.
        with ThreadPoolExecutor(1, initializer=_block_ctrl_c) as starter:
            client = starter.submit(_start, count, stack).result()
        yield client


def _block_ctrl_c() -> None:
    """Workers inherit this from the thread that starts them, so Ctrl-C cannot kill them as they start."""
    if sys.platform != "win32":
        resource_tracker.ensure_running()  # which would otherwise start later, and lift the block
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _start(count: int, stack: contextlib.ExitStack) -> Client:
    """Every port is on loopback, and asks for a TLS key that only these processes hold."""
    security = Security.temporary()
    network = {"host": "127.0.0.1", "security": security}
    options = {
        "worker_class": _Worker,
        "nthreads": 1,
        "memory_limit": MEMORY_LIMIT // count,
        "silence_logs": logging.CRITICAL,
        "secrets": credentials.dump(),
    }
    worker = {"cls": Nanny, "options": network | options}
    cluster = SpecCluster(
        scheduler={"cls": _Scheduler, "options": network | {"port": 0, "dashboard": False}},
        workers=dict.fromkeys(range(count), worker),
        worker=worker,
        security=security,
        silence_logs=logging.CRITICAL,  # a task's error is raised here anyway; the rest is shutdown noise
    )
    stack.enter_context(cluster)
    return stack.enter_context(Client(cluster, set_as_default=False))


class _WithoutHttp:
    """Dask's HTTP servers show logs and tasks to anybody, and no setting turns them off."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class _Scheduler(_WithoutHttp, Scheduler):
    pass


class _Worker(_WithoutHttp, Worker):
    def __init__(self, *arguments: Any, secrets: str, **options: Any) -> None:
        gc.set_threshold(200_000)  # as in the command line: collecting among numba's objects is slow
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's
        credentials.restore(secrets)
        super().__init__(*arguments, **options)


def _restore_environment(environment: dict[str, str]) -> None:
    """Starting workers leaves their thread limits in our own environment."""
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)

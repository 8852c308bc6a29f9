"""Connecting to a Dask cluster that somebody else started, and waiting for its workers."""

import json
import time
from pathlib import Path

import dask
from dask.utils import parse_timedelta
from distributed import Client, Scheduler
from distributed.core import Status

from pottics_dask.errors import InputError
from pottics_dask.execution.progress import Progress
from pottics_dask.io import credentials
from pottics_dask.io.source import is_address

_NO_WORKER = "The cluster had no worker for {:g} s. Start some, or set DASK_POTTICS__WAIT to more seconds."
_PAUSED = "Dask kept workers paused for {:g} s, as they are short of memory. Give each a higher memory limit."


def wait_limit() -> float:
    """Seconds to wait for a scheduler file or a worker. Batch queues take a while."""
    return parse_timedelta(dask.config.get("pottics.wait", 300))


def configured_scheduler() -> str | None:
    """The scheduler that Dask's own settings name."""
    return dask.config.get("scheduler-address", None) or dask.config.get("scheduler-file", None)


def connect(scheduler: str, progress: Progress) -> Client:
    """A client of the scheduler at an address or in a scheduler file, with Dask's own TLS settings."""
    try:
        address = scheduler if is_address(scheduler) else _address(Path(scheduler).expanduser(), progress)
        return Client(address, set_as_default=False)
    # Dask raises TypeError for a tls:// address without certificates.
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        cause = f"{error}{f' ({error.__cause__})' if error.__cause__ else ''}"
        raise InputError(credentials.redact(f"Cannot reach the scheduler {scheduler}: {cause}")) from None


def _address(file: Path, progress: Progress) -> str:
    """Read a scheduler file, which in a batch job may appear late. Dask would wait for it for ever."""
    deadline = time.monotonic() + wait_limit()
    if not file.exists():
        progress.say(f"waiting up to {wait_limit():g} s for the scheduler file {file}")
    while not (file.exists() and file.stat().st_size):
        if time.monotonic() > deadline:
            raise FileNotFoundError(f"no such file after {wait_limit():g} s")
        time.sleep(0.2)
    return json.loads(file.read_bytes())["address"]


def await_worker(client: Client, progress: Progress) -> None:
    """Wait for an empty task to run, because an adaptive cluster starts workers only when it has tasks."""
    if not client.nthreads():
        progress.say(f"waiting up to {wait_limit():g} s for a worker")
        try:
            client.submit(int, pure=False).result(timeout=wait_limit())
        except TimeoutError:
            raise InputError(_NO_WORKER.format(wait_limit())) from None


def why_stalled(dask_scheduler: Scheduler) -> str | None:
    """Runs on the scheduler. If no task can start, gives a message with a place for the seconds waited."""
    workers = dask_scheduler.workers.values()
    if not workers:
        return _NO_WORKER
    paused = [worker for worker in workers if worker.status == Status.paused]
    blocked = len(paused) == len(workers) or any(worker.processing for worker in paused)
    return _PAUSED if blocked and not any(worker.executing for worker in workers) else None

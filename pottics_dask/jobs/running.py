"""What every job does: take its resources from the job file, appear in the store's log, leave a summary."""

import contextlib
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pottics_dask.errors import InputError
from pottics_dask.execution.resources import Resources
from pottics_dask.io import files
from pottics_dask.io.source import redact
from pottics_dask.jobs.job_file import Job
from pottics_dask.store import runs, usage

Summary = dict[str, Any]


def resources_of(job: Job, verbose: bool) -> Resources:
    return Resources(job.store, job.workers, job.scheduler, verbose=verbose)


@contextlib.contextmanager
def summarised(
    command: str, place: str, resources: Resources, file: str | None, dry_run: bool = False
) -> Iterator[Summary]:
    """The summary to fill in. It is written after an error too, or an old one would stand for this run."""
    summary: Summary = {"command": command, "started": f"{datetime.now(UTC):%FT%TZ}", "dry_run": dry_run}
    started = time.perf_counter()
    if file:
        _require_summary(file)
    try:
        with usage.recording() as used, contextlib.ExitStack() as stack:
            if not dry_run:
                stack.enter_context(runs.logged(str(resources.records.location), command, place))
            yield summary
    except BaseException as error:
        summary["error"] = redact(str(error)) or type(error).__name__
        raise
    finally:
        seconds = used.seconds | {"wall": time.perf_counter() - started}
        summary["records"] = {"computed": dict(used.computed), "reused": dict(used.reused)}
        summary["seconds"] = {stage: round(value, 3) for stage, value in seconds.items()}
        if file and not dry_run:
            with contextlib.suppress(*[OSError] * ("error" in summary)):  # the first error is the one to show
                files.write(file, json.dumps(summary).encode())


def _require_summary(file: str) -> None:
    files.require_writable(file)
    with contextlib.suppress(FileNotFoundError):
        if (old := files.read(file)) and not old.startswith(b'{"command": "re'):
            raise InputError(f"{redact(file)}: is no job's summary, and would be overwritten. Name another.")

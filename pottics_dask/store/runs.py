"""The log of a store's runs. While a run lives, its entry is a lease that it keeps renewing."""

import contextlib
import dataclasses
import gzip
import hashlib
import json
import os
import platform
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pottics_dask.io import files
from pottics_dask.io.listing import children
from pottics_dask.io.source import redact
from pottics_dask.store import layout, usage

LEASE = 300.0  # seconds; also how far the clocks of machines and store may differ
_RENEWAL = LEASE / 5

Window = tuple[float, float]


@dataclass
class Entry:
    """What the log says of one run."""

    command: str
    place: str  # what it wrote to, or else what it read. With the command, this names the job
    started: float
    alive: float  # when it last gave a sign of life
    host: str
    pid: int
    outcome: str = "running"  # or done, failed, interrupted
    error: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    manifest: str = ""  # its digest
    inherited: list[Window] = field(default_factory=list)  # of killed runs whose outputs this one kept

    @property
    def state(self) -> str:
        """The outcome, or "killed" for a run that never reported one."""
        import psutil

        if self.outcome != "running":
            return self.outcome
        gone = self.host == platform.node() and not psutil.pid_exists(self.pid)
        return "killed" if gone or time.time() > self.alive + LEASE else "running"

    @property
    def windows(self) -> list[Window]:
        """The times at which it may have written records that its manifest does not list."""
        own = [] if self.outcome == "done" else [(self.started - LEASE, self.alive + LEASE)]
        return [(start, end) for start, end in self.inherited + own]


def read_entry(location: str) -> Entry | None:
    """The entry in this file, or None if the file is missing or damaged."""
    try:
        return Entry(**json.loads(files.read(location)))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def read_manifest(store: str, entry: Entry) -> dict[str, Any]:
    """A run's manifest. A missing or damaged one counts as empty, so its work is done again."""
    try:
        return json.loads(gzip.decompress(files.read(f"{store}/{layout.manifest(entry.manifest)}")))
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
        return {}


def history(store: str, command: str, place: str) -> list[Entry]:
    """A job's other runs, newest first, back to the last that finished."""
    layout.require_format(store)
    folder, entries, own = _folder(command, place), [], current()
    for name in sorted(children(f"{store}/{folder}"), reverse=True):
        if not layout.RUN.fullmatch(f"{folder}/{name}") or (own and own.location.endswith(name)):
            continue
        if entry := read_entry(f"{store}/{folder}/{name}"):
            entries.append(entry)
            if entry.outcome == "done":
                break
    return entries


def _folder(command: str, place: str) -> str:
    return f"{layout.RUNS}/{hashlib.sha256(json.dumps([command, redact(place)]).encode()).hexdigest()[:16]}"


@dataclass
class Run:
    store: str
    location: str  # of its entry
    entry: Entry
    usage: usage.Usage
    manifest: dict[str, Any] = field(default_factory=dict)

    def save(self) -> None:
        self.entry.alive = time.time()
        files.write(self.location, json.dumps(dataclasses.asdict(self.entry)).encode())

    def close(self, outcome: str, error: str = "") -> None:
        """Record the outcome and the manifest. That is named by its content, so a repeat adds no file."""
        text = json.dumps(self.manifest | {"records": sorted(self.usage.records)}).encode()
        digest = hashlib.sha256(text).hexdigest()[:40]
        files.write(f"{self.store}/{layout.manifest(digest)}", gzip.compress(text, 1, mtime=0))
        entry = self.entry
        entry.outcome, entry.error, entry.manifest = outcome, redact(error), digest
        entry.counts = entry.counts or {
            kind: len(self.manifest.get(kind, ())) for kind in ("images", "failed")
        }
        entry.seconds = {stage: round(seconds, 3) for stage, seconds in self.usage.seconds.items()}
        self.save()


_run: ContextVar[Run | None] = ContextVar("run", default=None)


def current() -> Run | None:
    return _run.get()


def note(**manifest: Any) -> None:
    """Add to the current run's manifest what it read (`images`), what `failed`, and its `model`."""
    if run := current():
        run.manifest |= manifest


@contextlib.contextmanager
def logged(store: str, command: str, place: str) -> Iterator[Run]:
    """Announce a run, and when the block ends record how it went and which records it needs."""
    layout.require_format(store)
    now = datetime.now(UTC)
    location = f"{store}/{_folder(command, place)}/{now:%Y%m%dT%H%M%S%fZ}-{uuid.uuid4().hex[:8]}.json"
    entry = Entry(command, redact(place), now.timestamp(), 0, platform.node(), os.getpid())
    with usage.recording() as used:
        run = Run(store, location, entry, used)
        run.save()
        token = _run.set(run)
        try:
            with _renewing(run):
                yield run
        except BaseException as error:
            with contextlib.suppress(OSError):  # on a full disk, say: the first error is the one to show
                run.close("failed" if isinstance(error, Exception) else "interrupted", str(error))
            raise
        else:
            run.close("done")
        finally:
            _run.reset(token)


@contextlib.contextmanager
def _renewing(run: Run) -> Iterator[None]:
    def renew() -> None:
        while not ended.wait(_RENEWAL):
            with contextlib.suppress(OSError):  # the lease outlasts several failures
                run.save()

    ended, thread = threading.Event(), threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()

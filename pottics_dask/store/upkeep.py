"""What a store holds, and freeing what no kept run needs."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pottics_dask.errors import InputError
from pottics_dask.io import files
from pottics_dask.io.listing import Status, below, children, concurrently
from pottics_dask.io.source import is_url, redact
from pottics_dask.store import layout, runs


@dataclass
class Amount:
    files: int = 0
    bytes: int = 0


def holdings(store: str) -> dict[str, Amount]:
    """By stage, and for the log of runs and the drafts."""
    return _amounts(_ours(store))


def latest_runs(store: str, count: int) -> list[runs.Entry]:
    paths = sorted(_run_paths(store), key=lambda path: path.rpartition("/")[2], reverse=True)
    return list(_entries(store, paths[:count]).values())


def collect(store: str, keep: int, days: float | None, *, dry_run: bool = False) -> dict[str, Amount]:
    """Remove all but what live runs and each job's last `keep` finished runs need. Gives what was freed.

    Runs that ended more than `days` ago are not kept, even if they are their job's last.
    """
    if keep < 0 or not (days is None or days >= 0):
        raise InputError("--keep and --days must be 0 or more.")
    # Files first: whatever is listed here, the run that wrote it has announced itself by the next line.
    held = _ours(store)
    entries = _entries(store, _run_paths(store))
    kept = dict(_kept(entries, keep, -math.inf if days is None else time.time() - days * 86400))
    needed = set(kept)
    for digest, entry in {entry.manifest: entry for entry in kept.values() if entry.manifest}.items():
        records = runs.read_manifest(store, entry).get("records", ())
        needed |= {layout.manifest(digest), *(layout.record(*record.split("/")) for record in records)}
    windows = {window for entry in kept.values() for window in entry.windows}
    needed |= {p for p in held if files.is_draft(p) and held[p].written > time.time() - runs.LEASE}
    unneeded = {
        path: status
        for path, status in held.items()
        if path not in needed
        and (path in entries or not any(start <= (status.written or start) <= end for start, end in windows))
    }
    if not dry_run:
        concurrently(files.remove, [f"{store}/{path}" for path in unneeded], remote=is_url(store))
    return _amounts(unneeded)


def _kept(entries: Mapping[str, runs.Entry], keep: int, since: float) -> Iterator[tuple[str, runs.Entry]]:
    """Runs that did not finish are kept until a later one of their job has."""
    for _, paths in itertools.groupby(sorted(entries, reverse=True), lambda path: path.rpartition("/")[0]):
        finished = 0
        for path in paths:
            entry = entries[path]
            wanted = finished < (keep if entry.outcome == "done" else min(keep, 1))
            if entry.state == "running" or (wanted and entry.alive >= since):
                yield path, entry
            finished += entry.outcome == "done"


def _ours(store: str) -> dict[str, Status]:
    layout.require_format(store)
    if layout.ROOT not in children(store):
        raise InputError(f"{redact(store)}: is no store. Name the one to use with --store.")
    found = {f"{layout.ROOT}/{path}": status for path, status in below(f"{store}/{layout.ROOT}").items()}
    return {path: status for path, status in found.items() if _kind(path)}


def _kind(path: str) -> str | None:
    if match := layout.RECORD.fullmatch(path):
        return match["stage"]
    if layout.RUN.fullmatch(path) or layout.MANIFEST.fullmatch(path):
        return "(runs)"
    return "(drafts)" if files.is_draft(path) or layout.DRAFT.fullmatch(path) else None


def _amounts(held: Mapping[str, Status]) -> dict[str, Amount]:
    amounts: dict[str, Amount] = defaultdict(Amount)
    for path, status in held.items():
        amount = amounts[str(_kind(path))]
        amount.files += 1
        amount.bytes += status.size
    return dict(sorted(amounts.items(), key=lambda item: -item[1].bytes))


def _run_paths(store: str) -> list[str]:
    return list(filter(layout.RUN.fullmatch, (f"{layout.RUNS}/{p}" for p in below(f"{store}/{layout.RUNS}"))))


def _entries(store: str, paths: Sequence[str]) -> dict[str, runs.Entry]:
    found = concurrently(runs.read_entry, [f"{store}/{path}" for path in paths], remote=is_url(store))
    return {path: entry for path, entry in zip(paths, found, strict=True) if entry}

"""The commands of an operator. Each returns the exit status, and imports only what it needs."""

import dataclasses
import json
import sys
import time
from argparse import Namespace
from collections.abc import Mapping

from pottics_dask.io import files
from pottics_dask.io.source import redact
from pottics_dask.store import runs, upkeep


def reprocess(arguments: Namespace) -> int:
    from pottics_dask.jobs.job_file import read_job
    from pottics_dask.jobs.reprocess import reprocess

    job = read_job(arguments.job)
    summary = reprocess(job, dry_run=arguments.dry_run, verbose=not arguments.quiet)
    for reason in summary["failed"].values():
        print(f"pottics: failed: {reason}", file=sys.stderr)
    for source in summary["empty"]:
        print(f"pottics: {source}: holds no images.", file=sys.stderr)
    if summary["flagged"]:
        print(f"pottics: {summary['flagged']} flagged in quality.csv.", file=sys.stderr)
    print(json.dumps(summary))
    assert job.reprocess
    flagged_names = summary["flag_reasons"].keys()
    counted_names = {"any": flagged_names, "new": flagged_names & summary["done"]}
    return 1 if summary["failed"] else 4 if counted_names.get(job.reprocess.exit_on_flagged) else 0


def retrain(arguments: Namespace) -> int:
    from pottics_dask.jobs.job_file import read_job
    from pottics_dask.jobs.retrain import retrain

    summary = retrain(read_job(arguments.job), verbose=not arguments.quiet)
    if kept := summary["result"] in ("rejected", "undecided"):
        print(f"pottics: the serving model stays. {summary['reason']}", file=sys.stderr)
    print(json.dumps(summary))
    return 3 if kept else int(bool(summary["failed"]))


def status(arguments: Namespace) -> int:
    store = files.absolute(arguments.store)
    held, latest = upkeep.holdings(store), upkeep.latest_runs(store, arguments.runs)
    if arguments.json:
        entries = [dataclasses.asdict(entry) | {"outcome": entry.state} for entry in latest]
        stages = {stage: dataclasses.asdict(amount) for stage, amount in held.items()}
        print(json.dumps({"store": redact(store), "stages": stages, "runs": entries}))
    else:
        print(
            f"{redact(store)} holds", _table(held), "\nLast runs, newest first", *map(_run, latest), sep="\n"
        )
    return 0


def gc(arguments: Namespace) -> int:
    freed = upkeep.collect(
        files.absolute(arguments.store), arguments.keep, arguments.days, dry_run=arguments.dry_run
    )
    print("Would free" if arguments.dry_run else "Freed", _table(freed), sep="\n")
    return 0


def export(arguments: Namespace) -> int:
    from pottics_dask.pipeline.prediction.export import export

    done = export(files.absolute(arguments.masks), files.absolute(arguments.out), stale=arguments.stale)
    for name in done.left_out:
        print(f"pottics: left out as stale: {name}", file=sys.stderr)
    form = "in one stack" if done.stacked else "an array each"
    note = f" Left out {len(done.left_out)} stale masks; --stale includes them." * bool(done.left_out)
    print(f"Wrote {redact(arguments.out)}: {done.count} masks, {form}.{note}")
    return 0


def _table(amounts: Mapping[str, upkeep.Amount]) -> str:
    rows = [(stage, amount.files, amount.bytes) for stage, amount in amounts.items()]
    rows.append(("total", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    return "\n".join(f"  {stage:<18}{count:>10,} files{size / 1e6:>12,.1f} MB" for stage, count, size in rows)


def _run(entry: runs.Entry) -> str:
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.started))
    counts = ", ".join(f"{count} {kind}" for kind, count in entry.counts.items() if count)
    notes = "".join(f"  {note}" for note in (counts, entry.error.partition("\n")[0]) if note)
    seconds = entry.alive - entry.started
    return f"  {started}  {entry.command:<9}  {entry.state:<11}{seconds:>8.1f} s  {entry.place}{notes}"

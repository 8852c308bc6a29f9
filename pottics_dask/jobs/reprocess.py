"""Segment what is new or changed under a source.

Nobody watches a scheduled run, so it differs from `predict`: a file that may still be arriving waits, an
output that must not be written fails only its own image, and stale outputs are reported.
"""

import contextlib
import os
import re
import time
from pathlib import Path

from pottics_dask.data import open_sources
from pottics_dask.errors import InputError
from pottics_dask.io import files
from pottics_dask.io.listing import below
from pottics_dask.io.removal import remove_abandoned_drafts
from pottics_dask.io.source import is_url, redact
from pottics_dask.jobs.job_file import Job
from pottics_dask.jobs.running import Summary, resources_of, summarised
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import Outside
from pottics_dask.pipeline.prediction import destinations
from pottics_dask.pipeline.prediction.batch import Outcome, carry_out
from pottics_dask.pipeline.prediction.ledger import Ledger
from pottics_dask.pipeline.prediction.outputs import plan_masks
from pottics_dask.pipeline.prediction.planning import Plan
from pottics_dask.pipeline.prediction.table_rows import FIXED_COLUMNS
from pottics_dask.store import usage
from pottics_dask.store.stamps import can_be_stamped

_OWNER = ".pottics-job"  # in the folder of masks: where its job file is


def reprocess(job: Job, *, dry_run: bool = False, verbose: bool = True) -> Summary:
    """The model is read once, so a run that overlaps a retraining uses one model throughout."""
    if (table := job.reprocess) is None:
        raise InputError("The job file has no [reprocess] table, with a `source` and an `out`.")
    resources, out = resources_of(job, verbose), files.absolute(table.out)
    with summarised("reprocess", out, resources, table.summary, dry_run) as summary:
        model = Model.load(job.model)
        summary |= {"model": redact(job.model), "model_digest": model.digest}
        claim = _claim(job, out)
        ledger = Ledger(out)
        with usage.timed("listing"):
            inputs, empty = open_sources(
                table.source,
                join=job.join,
                channel_names=model.channel_names,
                header_cache=ledger.header_cache,
            )
        plan = plan_masks(
            model,
            inputs.with_axes(job.axes),
            ledger,
            resources,
            Outside(job.unaries, job.proposals),
            table.method or model.config.method,
            extras=table.extras,
            overwrite=table.overwrite,
            scale=table.scale,
            format=table.format,
        )
        removed = _retire_others(plan, sweep=not dry_run)
        waiting = [n for n, at in plan.changed.items() if table.settle and time.time() - at < table.settle]
        for name in waiting:
            plan.postpone(name)
        for name, (path, why) in plan.conflicts.items():
            plan.fail(name, f"{path}: {why}")
        if not dry_run:
            carry_out(plan, resources, isolated=True)
        plan.failed |= _find_table_conflicts(plan, table.overwrite)
        outcome = Outcome.of(plan)
        renewed = {path for due in plan.due.values() for path in due.paths.values()}
        stale = sorted(
            path for path, output in ledger.outputs.items() if output.stale and path not in renewed
        )
        if claim and not dry_run and (outcome.written or outcome.up_to_date):
            files.write(f"{out}/{_OWNER}", os.fsencode(claim))
        summary |= {
            "done": list(outcome.written),
            "reused": len(outcome.up_to_date),
            "failed": outcome.failed,
            "flagged": len(outcome.flagged),
            "flag_reasons": outcome.flagged,
            "waiting": waiting,
            "removed": removed,
            "stale": list(map(redact, stale)),
            "labels": list(outcome.labels),
            "empty": list(map(redact, empty)),
        }
    return summary


def _find_table_conflicts(plan: Plan, overwrite: bool) -> dict[str, str]:
    """Return an error, by file name, for each requested table whose path holds a user's file."""
    assert plan.tables
    paths = [
        path
        for path, stamp in plan.tables.stamps.items()
        if path in plan.protected_tables or (stamp == "" and not overwrite)
    ]
    return {path.rpartition("/")[2]: f"{redact(path)}: {destinations.FOREIGN}" for path in paths}


@usage.timed("planning")
def _retire_others(plan: Plan, sweep: bool) -> list[str]:
    """Mark as stale the outputs of images that are in no source. Gives the names of those that just went.

    What lies in a folder that is out of reach has not gone. With `sweep`, abandoned drafts are removed.
    """
    ledger, hidden = plan.ledger, plan.inputs.hides
    found = [f"{ledger.out}/{path}" for path in below(ledger.out)]
    drafts = set(filter(files.is_draft, found))
    if sweep:
        remove_abandoned_drafts({re.split(r"/\.\w+\.partial", path)[0] for path in drafts})
    table_paths = {f"{ledger.out}/{name}" for name in FIXED_COLUMNS}
    others = {*filter(can_be_stamped, found), *ledger.outputs} - drafts - table_paths
    others -= {path for paths in plan.paths.values() for path in paths.values()}
    for path, stamp in ledger.stamps(sorted(others)).items():
        if (output := ledger.outputs.get(path)) and not hidden(output.place):
            output.stale = bool(stamp)
    removed = sorted(
        name for name, row in ledger.images.items() if not (name in plan.paths or hidden(row.place))
    )
    ledger.forget(removed)
    return removed


def _claim(job: Job, out: str) -> str | None:
    """What to write as the folder's owner, if it is news. Two jobs would replace each other's masks."""
    if not job.file or is_url(job.file):
        return None
    own, owner = os.path.realpath(job.file), None
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        owner = os.fsdecode(files.read(f"{out}/{_OWNER}"))
    if owner and owner != own and Path(owner).is_file():
        raise InputError(
            f"{redact(out)}: holds the masks of the job {owner}. Give each job an `out` of its own. "
            f"If this one takes that one's place, delete {_OWNER} there."
        )
    return None if owner == own else own

"""Train on the current labels, and serve the new model only if it is no worse than the old."""

import contextlib
import dataclasses
import hashlib
import math
import shutil
from pathlib import Path

import numpy as np

from pottics_dask import data
from pottics_dask.config import Config
from pottics_dask.data.splits import NoHoldoutError
from pottics_dask.errors import InputError
from pottics_dask.evaluation import Scores
from pottics_dask.execution.resources import Resources
from pottics_dask.images.crops import Crop
from pottics_dask.io import files
from pottics_dask.io.source import is_url, redact
from pottics_dask.jobs.job_file import Job, Retrain
from pottics_dask.jobs.running import Summary, resources_of, summarised
from pottics_dask.pipeline.checking import check, is_windowed, require_usable, tasks_in
from pottics_dask.pipeline.evaluation.scoring import evaluate
from pottics_dask.pipeline.model import Model, fingerprint
from pottics_dask.pipeline.outside import Outside
from pottics_dask.pipeline.training.examples import list_classes
from pottics_dask.pipeline.training.train import train
from pottics_dask.store import runs


@dataclasses.dataclass(frozen=True)
class _Split:
    training: data.Dataset
    held: data.Dataset  # images that neither model has seen
    is_test: bool  # whether those are the dataset's own test or validation split
    copies: int  # how many of them repeat another, nearly or exactly, or are further planes of one block
    skipped: list[data.DataProblem]


def retrain(job: Job, *, verbose: bool = True) -> Summary:
    """Train a candidate, compare it with the serving model on held-out images, and serve the better.

    Parameters
    ----------
    job : Job
        From `read_job`, with a [retrain] table.
    verbose : bool
        Whether to show progress.

    Returns
    -------
    dict
        The summary. Its `result` is "promoted", "unchanged", "rejected" or "undecided".
    """
    if (table := job.retrain) is None:
        raise InputError("The job file has no [retrain] table, with the `labels` to train on.")
    resources, outside = resources_of(job, verbose), Outside(job.unaries, job.proposals)
    with summarised("retrain", job.model, resources, table.summary) as summary:
        files.require_writable(job.model)
        served = _read(job.model)
        serving = None if served is None else Model.load(job.model)
        config, encoding = _config(table, serving), serving.encoding if serving else None
        split = _split(table, job, config, serving, resources)
        summary |= {"model": redact(job.model), "held_out": 0, "failed": list(map(str, split.skipped))}
        if serving and not split.held:
            return _conclude(summary, _undecided(table, split, 0))
        trained = train(
            split.training, config, resources, outside, skip_bad=table.skip_bad, encoding=encoding
        )
        candidate, late = trained.model, trained.skipped
        if not split.held:
            summary["failed"] = list(dict.fromkeys([*summary["failed"], *map(str, late)]))
            return _conclude(
                summary, {"result": "promoted", "previous": _promote(candidate, job.model, served)}
            )
        scored = [
            evaluate(model, split.held, resources, outside, [model.config.method], skip_bad=table.skip_bad)
            for model in filter(None, (candidate, serving))
        ]
        scores = [next(iter(result.methods.values())) for result in scored]
        classes, ious = shared_ious(scores, len(encoding.names) if encoding else None)
        held_out = len(scored[0].overlaps) - split.copies
        lost = sorted(_learned(serving, scores[1]) - _learned(candidate, scores[0])) if serving else []
        summary |= {
            "held_out": held_out,
            "classes": classes,
            "lost_classes": lost,
            "mean_iou": dict(zip(("candidate", "serving"), ious, strict=False)),
            "failed": list(dict.fromkeys([*summary["failed"], *map(str, late), *scored[0].skipped])),
        }
        if serving and candidate.digest == serving.digest:
            verdict: Summary = {"result": "unchanged"}
        elif serving and held_out < table.min_held_out:
            verdict = _undecided(table, split, held_out)
        elif lost and not table.allow_lost_classes:
            remedy = "Label some again, or set allow_lost_classes = true."
            verdict = {"result": "rejected", "reason": f"The new model lacks {', '.join(lost)}. {remedy}"}
        elif ious[0] < ious[-1]:
            verdict = {"result": "rejected", "reason": "The new model scores lower."}
        else:
            verdict = {"result": "promoted", "previous": _promote(candidate, job.model, served)}
        return _conclude(summary, verdict)


def _conclude(summary: Summary, verdict: Summary) -> Summary:
    summary |= verdict
    if run := runs.current():
        run.entry.counts = {summary["result"]: 1, "failed": len(summary["failed"])}
    return summary


def _undecided(table: Retrain, split: _Split, held_out: int) -> Summary:
    needed = max(table.min_held_out, 1)
    more = needed - held_out if split.is_test else math.ceil((needed - held_out) / table.holdout)
    reason = (
        f"Only {held_out} held-out images are new to the serving model, and a comparison needs {needed}. "
    )
    reason += f"Label {more} more test images." if split.is_test else f"Label about {more} more images."
    return {"result": "undecided", "more_to_label": more, "reason": reason}


def _learned(model: Model, held_out: Scores) -> set[str]:
    """The classes that its training masks held, or that it finds in the held-out images."""
    if (present := model.learned.present) is None:
        present = np.flatnonzero(model.learned.confusion.sum(1))
    found = np.flatnonzero(held_out.confusion.diagonal())
    return {model.encoding.names[k] for k in present} | {held_out.names[k] for k in found}


def _read(location: str) -> bytes | None:
    try:
        return files.read(location)
    except FileNotFoundError:
        return None


def _config(table: Retrain, serving: Model | None) -> Config:
    if serving and not table.preset:
        return dataclasses.replace(serving.config, **table.settings).checked()
    return Config.preset(table.preset or "default", **table.settings).checked()


def _split(table: Retrain, job: Job, config: Config, serving: Model | None, resources: Resources) -> _Split:
    dataset = data.open_dataset(
        table.labels,
        images=table.images,
        masks=table.masks,
        read_as=table.read_as,
        class_column=table.class_column,
        layer=table.layer,
        axes=job.axes,
        join=job.join,
        ignore=table.ignore,
        groups=table.groups,
        weak_labels=table.weak_labels,
        exact_rectangles=table.exact_rectangles,
        empty_as=table.empty_as,
    )
    encoding, windowed = (serving.encoding, is_windowed(serving)) if serving else (None, False)
    with resources.start(dataset, decoding=True, tasks=tasks_in(dataset)) as workers:
        verdict, findings = check(dataset, config.size, workers, encoding, config.channels, windowed)
        encoding = require_usable(verdict, table.skip_bad, workers)
    usable = dataset.subset(verdict.usable)
    digests = {sample.name: findings[sample.name].image_digest for sample in usable}
    unit = dict(zip(digests, data.units(usable, digests), strict=True))
    known = set(serving.learned.images.tolist()) if serving else set()
    seen = {unit[name] for name, digest in digests.items() if fingerprint(digest) in known}
    wholes = {sample.name: findings[sample.whole_name].image_digest for sample in usable}
    seen |= {unit[name] for name, digest in wholes.items() if digest and fingerprint(digest) in known}
    training = usable.training()
    trained = {unit[sample.name] for sample in training}
    # The dataset's own test or validation split, or else a share that stays the same as images are added.
    held = [s for s in usable.testing() if unit[s.name] not in trained and unit[s.name] not in seen]
    is_test = bool(held)
    if not is_test:
        classes = list_classes(training, findings, encoding)
        with contextlib.suppress(NoHoldoutError):
            held = data.holdout(training, table.holdout, digests, classes)[1]
        held = [sample for sample in held if unit[sample.name] not in seen]
    apart = {unit[sample.name] for sample in held}
    rest = [sample for sample in training if unit[sample.name] not in apart]
    scenes = digests | {name: names[0] for names in verdict.near_duplicates for name in names}
    places = {(s.whole_name, s.image.corner) if isinstance(s.image, Crop) else scenes[s.name] for s in held}
    copies = len(held) - len(places)
    return _Split(_chosen(usable, rest), _chosen(usable, held), is_test, copies, verdict.errors)


def _chosen(dataset: data.Dataset, samples: list[data.Sample]) -> data.Dataset:
    return dataclasses.replace(dataset.subset(samples), problems=(), chosen=True)


def shared_ious(scores: list[Scores], known: int | None) -> tuple[list[str], list[float]]:
    """The first `known` classes, as far as the masks hold them, and each model's mean IoU on their pixels.

    The candidate's classes begin with the serving model's, so the indices of the shared ones agree.
    """
    shared = np.flatnonzero(scores[0].confusion[:known].sum(1))
    if not len(shared):
        raise InputError("The held-out images hold none of the serving model's classes. Label some that do.")
    ious = []
    for each in scores:
        rows = each.confusion[shared]
        right = rows[:, shared].diagonal()
        ious.append(float(np.mean(right / (rows.sum(1) + rows[:, shared].sum(0) - right))))
    return [scores[0].names[index] for index in shared], ious


def _promote(candidate: Model, location: str, served: bytes | None) -> str | None:
    """Gives where the previous model now is. It is safe there before the one write that replaces it."""
    previous = None
    if served is not None:
        previous = f"{location}.previous/{hashlib.sha256(served).hexdigest()[:16]}.pottics"
        if not is_url(location) and not Path(previous).exists():
            files.write(previous, b"")  # a private model's copy is private before it holds anything
            with contextlib.suppress(OSError):  # some file systems have no modes
                shutil.copymode(location, previous)
        files.write(previous, served, durable=True)
    if _read(location) != served:
        raise InputError(
            f"{redact(location)}: was replaced during this run, and is left as it is. Run again."
        )
    candidate.save(location)
    return previous and redact(previous)

"""Score a model against labelled images, at their full size."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pottics_dask.data import Dataset, Encoding, Sample, read_labels
from pottics_dask.evaluation import Evaluation, Scores, confusion_entries
from pottics_dask.evaluation.metrics import own_ious
from pottics_dask.execution.resources import Resources
from pottics_dask.execution.workers import Workers
from pottics_dask.images.crops import Crop
from pottics_dask.io import files
from pottics_dask.pipeline.checking import check, is_windowed, require_usable, tasks_in
from pottics_dask.pipeline.evaluation.batches import Batch, batches
from pottics_dask.pipeline.evaluation.gallery import collect_gallery
from pottics_dask.pipeline.evaluation.points import PointPredictions, PointTally
from pottics_dask.pipeline.gpus import run_ahead
from pottics_dask.pipeline.model import Model, fingerprint
from pottics_dask.pipeline.outside import Outside, OutsideIndex
from pottics_dask.pipeline.prediction.destinations import refuse_inputs
from pottics_dask.pipeline.retrying import logged_and_retried
from pottics_dask.store import Store, runs
from pottics_dask.unaries import PatchUnary


@logged_and_retried
def evaluate(
    model: Model,
    dataset: Dataset,
    resources: Resources,
    outside: Outside,
    methods: Sequence[str],
    *,
    skip_bad: bool = False,
    report: str | None = None,
) -> Evaluation:
    """`report` is where to write the HTML page, which shows the first method's predictions."""
    outside.require(model, methods)
    dataset, store = dataset.testing(), resources.records
    if report:
        files.require_writable(report)
        refuse_inputs([report], dataset)
    with resources.start(dataset, tasks=tasks_in(dataset)) as workers:
        verdict, findings = check(
            dataset, model.config.size, workers, model.encoding, None, is_windowed(model)
        )
        encoding = require_usable(verdict, skip_bad, workers)
        found = outside.find(verdict.usable)
        images = {sample.name: findings[sample.name].image_digest for sample in verdict.usable}
        tally = PointTally(dataset, verdict.usable, encoding, images)
        result = score(model, verdict.usable, encoding, methods, found, store, workers, tally)
        gallery = collect_gallery(model, result, verdict.usable, found, store, workers) if report else None
    known, skipped = set(model.learned.images.tolist()), tuple(map(str, verdict.errors))
    runs.note(model=model.digest, images=images, failed=skipped)
    seen = (name for name in result.overlaps if fingerprint(images[name]) in known)
    wholes = tuple(dict.fromkeys(result.windows.get(name, name) for name in seen))
    if assessments := tally.assess_methods(methods, model.learned):
        wholes = tally.find_trained_images(model.learned, result.windows)
    result = dataclasses.replace(
        result, trained_on=wholes, skipped=skipped, ignored=verdict.ignored, assessments=assessments
    )
    if report:
        from pottics_dask.display.pages import render

        files.write(report, render("report", it=result, gallery=gallery, model=model).encode())
    return result


def score(
    model: Model,
    samples: Sequence[Sample],
    encoding: Encoding,
    methods: Sequence[str],
    found: OutsideIndex,
    store: Store,
    workers: Workers,
    tally: PointTally | None = None,
) -> Evaluation:
    """`encoding` is the model's, followed by any classes that only these images have.

    `tally` receives the predictions at its reference points.
    """
    samples = [sample for sample in samples if sample.supervision == "mask"]
    classes = len(encoding.names)
    confusions = {method: np.zeros((classes, classes + 1), np.int64) for method in methods}
    accuracies: dict[str, dict[str, float]] = {method: {} for method in methods}
    overlaps: dict[str, np.ndarray] = {}
    means: dict[str, float] = defaultdict(float)
    shared = workers.share(model), encoding, tuple(confusions), found, store
    tasks = batches(samples, model, methods[0], tally.points if tally else {})
    opener = functools.partial(Batch.open, model=model, found=found, store=store)
    run_ahead(model.features_for(*methods), tasks, opener, store, workers)
    for scored, statistics, point_predictions in workers.map("scoring", _score, tasks, *shared):
        if tally:
            tally.add_predictions(point_predictions)
        for (name, method), (entries, counts) in scored.items():
            confusions[method].flat[entries] += counts
            right = counts[entries % (classes + 2) == 0].sum()  # the diagonal
            accuracies[method][name] = float(right / max(counts.sum(), 1))
            if method == methods[0]:
                overlaps[name] = own_ious(entries, counts, classes)
        for name, value in statistics.items():
            means[name] += value / len(tasks)
    return Evaluation(
        {method: Scores(encoding.names, confusions[method]) for method in methods},
        encoding,
        means,
        accuracies,
        overlaps,
        windows={sample.name: sample.whole_name for sample in samples if sample.name != sample.whole_name},
    )


def _score(
    batch: Batch,
    model: Model,
    encoding: Encoding,
    methods: Sequence[str],
    found: OutsideIndex,
    store: Store,
) -> tuple[
    dict[tuple[str, str], tuple[np.ndarray, np.ndarray]], dict[str, float], dict[str, PointPredictions]
]:
    """Return the confusion entries by sample and method, the scene's statistics, and its points' classes."""
    scene, entries = batch.open(model, found, store), {}
    point_predictions = {}
    for sample, method, labels in batch.labels(scene, methods):
        if method == methods[0]:
            truth = read_labels(sample, encoding)
            if points := batch.points.get(sample.name):
                point_predictions[sample.name] = PointPredictions.from_reference(points, truth)
        if sample.name in point_predictions:
            point_predictions[sample.name].add_prediction(method, labels)
        entries[sample.name, method] = confusion_entries(truth, labels, len(encoding.names))
    is_whole = not (isinstance(batch.sample.image, Crop) or scene.scales.frames)
    if model.config.rejection != "none" and is_whole and isinstance(scene.unary, PatchUnary):
        scene.statistics["Classes that pass global rejection"] = scene.unary.passed.sum()
    return entries, scene.statistics, point_predictions

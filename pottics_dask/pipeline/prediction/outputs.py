"""Segment images, or propose segments for them, into a folder."""

import contextlib
import math
import posixpath
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from pottics_dask import crf, proposals
from pottics_dask.config import Config
from pottics_dask.data import (
    Dataset,
    Sample,
    encode_mask,
    overlay,
)
from pottics_dask.errors import InputError
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.resources import Resources
from pottics_dask.images.limits import MAX_PIXELS
from pottics_dask.images.photos import open_for_model
from pottics_dask.images.windows import whole
from pottics_dask.io import files
from pottics_dask.io.listing import statuses
from pottics_dask.io.removal import remove_abandoned_drafts
from pottics_dask.io.source import redact
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import Outside
from pottics_dask.pipeline.prediction.answers import Predictor
from pottics_dask.pipeline.prediction.batch import Outcome, carry_out
from pottics_dask.pipeline.prediction.containers import WindowedOutputs, matches_grid
from pottics_dask.pipeline.prediction.derived import derived_among, write_derived
from pottics_dask.pipeline.prediction.destinations import barred, refuse
from pottics_dask.pipeline.prediction.extras import create_patterns, find_existing_patterns
from pottics_dask.pipeline.prediction.forms import get_suffix, is_large, require_format
from pottics_dask.pipeline.prediction.input_versions import compute_image_digest
from pottics_dask.pipeline.prediction.ledger import Ledger, OutputRow
from pottics_dask.pipeline.prediction.planning import OutputSpec, Paths, Plan, make_plan
from pottics_dask.pipeline.prediction.stored_quality import StoredQuality
from pottics_dask.pipeline.prediction.table_rows import AREA_TABLES, QUALITY, measure_mask
from pottics_dask.pipeline.prediction.tables import DirectoryTables
from pottics_dask.pipeline.prediction.tasks import Begun, Task, WriteResult
from pottics_dask.pipeline.quality import assess_quality
from pottics_dask.pipeline.scales import require_scale
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.pipeline.working_image import WorkingImage
from pottics_dask.store import Store, digest, runs, usage
from pottics_dask.store.stamps import Pieces, write_npz, write_png


def predict(
    model: Model,
    inputs: Dataset,
    out: str,
    resources: Resources,
    outside: Outside,
    method: str,
    *,
    extras: Collection[str] = (),
    overwrite: bool = False,
    scale: float | None = None,
    format: str | None = None,
) -> Outcome:
    """Write the masks that are missing or stale. If that would lose any of the user's files, do nothing."""
    ledger = Ledger(files.absolute(out))
    plan = plan_masks(
        model,
        inputs,
        ledger,
        resources,
        outside,
        method,
        extras=extras,
        overwrite=overwrite,
        scale=scale,
        format=format,
    )
    assert plan.tables
    refuse(barred(plan.tables.stamps, inputs, overwrite))
    outcome = _run("predict", plan, resources)
    for path in plan.protected_tables:
        Progress(resources.verbose).say(
            f"{redact(path)} was not updated: pottics did not write it, or it was edited."
        )
    return outcome


def propose(
    inputs: Dataset, out: str, config: Config, resources: Resources, *, overwrite: bool = False
) -> Outcome:
    """As `predict`, for each image's ranked segments."""
    spec = OutputSpec(
        digest(proposals.version(), config.size, config.segments),
        partial(_paths, {"segments": "{0}.npz"}, None),
        partial(_write_proposals, config=config, store=resources.records),
    )
    ledger = Ledger(files.absolute(out))
    files.require_writable(ledger.out, folder=True)
    return _run("propose", make_plan(spec, inputs, ledger, overwrite), resources)


def plan_masks(
    model: Model,
    inputs: Dataset,
    ledger: Ledger,
    resources: Resources,
    outside: Outside,
    method: str,
    *,
    extras: Collection[str],
    overwrite: bool,
    scale: float | None = None,
    format: str | None = None,
) -> Plan:
    require_scale(scale)
    require_format(format)
    outside.require(model, [method])
    patterns = {"mask": "{0}{1}"} | create_patterns(extras, model.encoding)
    files.require_writable(ledger.out, folder=True)
    optional_patterns, obsolete_patterns = find_existing_patterns(ledger.out, model.encoding)
    tables = DirectoryTables(ledger, [QUALITY, *(AREA_TABLES if "areas" in extras else ())], overwrite)
    channels = getattr(model.encoding.scaling, "count", 3)
    spec = OutputSpec(
        digest(model.digest, method, proposals.version(), crf.VERSION, *filter(None, [scale])),
        partial(_paths, patterns, format),
        partial(_write_prediction, model=model, method=method, store=resources.records, scale=scale),
        partial(measure_mask, model.encoding, channels),
        outside.find(inputs, every=False),
        channels,
        partial(Predictor(model, method, False, scale).run_ahead, resources.records),
        tuple(tables.names),
        partial(_paths, optional_patterns, format),
        partial(_paths, obsolete_patterns, format),
    )
    return make_plan(spec, inputs, ledger, overwrite, tables)


def _run(command: str, plan: Plan, resources: Resources) -> Outcome:
    refuse(dict(plan.conflicts.values()))
    _review_others(plan)
    paths = [*plan.ledger.outputs, *(path for paths in plan.paths.values() for path in paths.values())]
    remove_abandoned_drafts({posixpath.dirname(path) for path in paths})
    with runs.logged(str(resources.records.location), command, plan.ledger.out):
        return carry_out(plan, resources)


def _review_others(plan: Plan) -> None:
    """The folder may also hold outputs of other images, which become stale once those are gone."""
    ledger, own = plan.ledger, {path for paths in plan.paths.values() for path in paths.values()}
    stamps = ledger.stamps([path for path in ledger.outputs if path not in own])
    others = [ledger.outputs[path] for path, stamp in stamps.items() if stamp]
    watched = {output.place for output in others if plan.inputs.covers(output.place)}
    gone = watched - statuses(watched).keys()
    samples = {ledger.images[sample.name].place: sample for sample in plan.inputs}
    rows = [ledger.images[name] for name in plan.paths]
    digests = {(row.place, row.image_name): row.digest for row in rows}

    def has_changed(output: OutputRow) -> bool:
        """One of this run's images may have had another name, or share its file with the output's image."""
        key = output.place, output.image_name
        if key not in digests and output.place and (sample := samples.get(output.place)):
            source, pixel_count = (
                sample.image.with_image_name(output.image_name),
                ledger.images[sample.name].pixels,
            )
            with contextlib.suppress(InputError):  # the image's worker reports it
                digests[key] = compute_image_digest(source, is_large(pixel_count))
        return (digests.get(key) or output.digest) != output.digest

    for output in others:
        output.stale |= output.place in gone or has_changed(output)
    kept = {output.place for output in others if not output.stale}
    ledger.forget(
        name
        for name, row in ledger.images.items()
        if name not in plan.paths
        and row.place not in kept
        and not (row.failure and not plan.inputs.covers(row.place))
    )


def _paths(patterns: dict[str, str], chosen: str | None, sample: Sample, suited: str) -> Paths:
    form = chosen or suited
    return {kind: pattern.format(sample.name, get_suffix(kind, form)) for kind, pattern in patterns.items()}


def _write_prediction(task: Task, model: Model, method: str, store: Store, scale: float | None) -> Begun:
    with usage.timed("reading"):
        scene = Segmentation(task.image, model, store, task.given, scale)
    finish = partial(write_derived, image=scene.scaled.image, encoding=model.encoding)
    stored_quality = StoredQuality.from_task(task, store)
    quality = stored_quality.load() if task.verifies_mask else None
    if len(derived_among(task.paths)) == len(task.paths) and (quality or not task.needs_quality):
        finish(task)
        return Begun(WriteResult(task.paths, quality))
    if not task.every["mask"].endswith(".png"):
        windows = WindowedOutputs.begin(task, scene, method, scale, stored_quality, finish)
        return Begun(None, windows, scene.scales.note)
    result = _write_pictures(task, scene, method)
    if result.quality:
        stored_quality.save(result.quality)
    finish(replace(task, paths=result.paths))
    return Begun(result, None, scene.scales.note)


def _write_pictures(task: Task, scene: Segmentation, method: str) -> WriteResult:
    image, model = scene.scaled.image, scene.model
    if image.planes > 1 or math.prod(image.shape) > MAX_PIXELS:
        raise InputError(
            f"{image.source}: a PNG holds one plane of up to {MAX_PIXELS // 10**6} megapixels. "
            "Give --format tiff or zarr."
        )
    shape, classes = scene.scaled.image.shape, len(model.encoding.names)
    labels, has_nodata = np.empty(shape, np.int16), False
    paths = task.every if task.verifies_mask else task.paths
    confidence = np.empty(shape, np.uint8) if "confidence" in paths else None
    maps = np.empty((*shape, classes), np.float16) if "probabilities" in paths else None
    recorder = scene.create_recorder() if task.needs_quality else None
    with usage.timed("inference"):
        for piece in scene.pieces(
            method, probabilities=confidence is not None or maps is not None, recorder=recorder
        ):
            labels[piece.window], has_nodata = piece.labels, has_nodata or piece.has_nodata
            if confidence is not None:
                confidence[piece.window] = piece.confidence
            if maps is not None:
                maps[piece.window] = piece.probabilities
        quality = assess_quality(model, [recorder.finish()]) if recorder else None
    if task.verifies_mask:
        mask = PredictedMask.open(paths["mask"], image, model.encoding)
        if matches_grid(mask.file, image) and np.array_equal(mask.classes(whole(shape)), labels):
            paths = task.paths
    picture = overlay(scene.full, labels, model.encoding) if "overlays" in paths else None
    task.input_version.require_unchanged()
    if picture is not None:
        write_png(paths["overlays"], picture, task.stamp)
    if confidence is not None and "confidence" in paths:
        write_png(paths["confidence"], confidence, task.stamp)
    if maps is not None and "probabilities" in paths:
        arrays: dict[str, np.ndarray | Pieces] = {"probabilities": Pieces(maps.shape, np.float16, maps)}
        arrays |= {"names": np.array(model.encoding.names), "values": model.encoding.values}
        write_npz(paths["probabilities"], arrays, task.stamp)
    if "mask" in paths:  # last: until it is replaced, a later run can see that it differs
        write_png(paths["mask"], encode_mask(labels, model.encoding, nodata=has_nodata), task.stamp)
    return WriteResult(paths, quality)


def _write_proposals(task: Task, config: Config, store: Store) -> Begun:
    with usage.timed("reading"):
        photo = WorkingImage(open_for_model(task.image, None), config, store)
    members, superpixels = photo.cpmc.members[: config.segments], photo.enlarge(photo.cpmc.superpixels)
    masks = Pieces((len(members), *superpixels.shape), np.bool_, (member[superpixels] for member in members))
    task.input_version.require_unchanged()
    write_npz(
        task.paths["segments"], {"masks": masks, "scores": photo.cpmc.scores[: config.segments]}, task.stamp
    )
    return Begun(WriteResult(task.paths))

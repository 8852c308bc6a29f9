"""Carry out a plan: write the outputs that are due, on the workers."""

import contextlib
import errno
import itertools
import posixpath
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from pottics_dask.data import Sample, Source
from pottics_dask.data.inputs import place_of
from pottics_dask.errors import InputError
from pottics_dask.execution.resources import Resources
from pottics_dask.execution.workers import Handle, Workers
from pottics_dask.images import Window
from pottics_dask.io import files
from pottics_dask.io.removal import remove_empty_directory
from pottics_dask.io.source import is_url, redact
from pottics_dask.pipeline.prediction import destinations
from pottics_dask.pipeline.prediction.decoding_trial import crashing
from pottics_dask.pipeline.prediction.forms import is_large
from pottics_dask.pipeline.prediction.input_versions import (
    InputChangedError,
    InputVersion,
    compute_image_digest,
)
from pottics_dask.pipeline.prediction.ledger import ImageRow, MaskRow, OutputRow, Rows, observe
from pottics_dask.pipeline.prediction.planning import Due, OutputSpec, Plan
from pottics_dask.pipeline.prediction.table_rows import QUALITY, create_quality_rows
from pottics_dask.pipeline.prediction.tasks import Begun, Task, Windows, WriteResult
from pottics_dask.store import runs, usage
from pottics_dask.store.stamps import remove_output

T = TypeVar("T")

_PHOTO = 2**22  # pixels that count as one image when workers are started
_TOGETHER = 16  # large images that are under way at once, at most; every worker opens each
_NOTES = 5  # shown at most
_BAD_NAME = {errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR}  # faults of one output's path
_CHECKPOINT_INTERVAL = 5.0  # seconds between saves of the ledger, at least
_CHECKPOINT_COST_RATIO = 100  # of the interval to the duration of a save, at least


@dataclass(frozen=True)
class Outcome:
    """What became of the images of a run.

    Attributes
    ----------
    written, up_to_date : tuple of str
        The names of the images whose outputs were written, and of those that needed no work.
    failed : dict
        Why each of the others failed, by name.
    labels : tuple of str
        The files that were passed over, as they are the masks of other images.
    flagged : dict
        Why a written or up-to-date mask should not be trusted, by name, as in quality.csv.
    """

    written: tuple[str, ...]
    up_to_date: tuple[str, ...]
    failed: dict[str, str]
    labels: tuple[str, ...] = ()
    flagged: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> "Outcome":
        """Of a plan that was carried out, or what to expect of one that was not."""
        written = {name: None for name, due in plan.due.items() if due.kinds}
        up_to_date = tuple(name for name in plan.good if name not in written)
        flagged = {}
        for name in plan.good if plan.tables else ():
            assert plan.tables
            reason = plan.tables.find_flag_reason(plan.paths[name]["mask"], plan.ledger.images[name].stamp)
            if reason is not None:
                flagged[name] = reason
        return cls(tuple(written), up_to_date, plan.failed, tuple(map(str, plan.inputs.passed_over)), flagged)

    def __str__(self) -> str:
        counts = f"{len(self.written)} written, {len(self.up_to_date)} up to date, {len(self.failed)} failed"
        counts += f", {len(self.flagged)} flagged in {QUALITY}" * bool(self.flagged)
        return counts + f", {len(self.labels)} passed over as labels" * bool(self.labels)


@dataclass(frozen=True)
class _Failed:
    why: str
    crashed: bool = False


@dataclass(frozen=True)
class _Image:
    """An image whose work has begun."""

    row: ImageRow
    task: Task
    begun: Begun


@dataclass(frozen=True)
class _Done:
    row: ImageRow
    outputs: dict[str, OutputRow]
    table_rows: dict[str, Rows]
    note: str


@dataclass(frozen=True)
class _Block:
    sample: Sample  # without its pixels
    plane: int
    window: Window


def carry_out(plan: Plan, resources: Resources, *, isolated: bool = False) -> Outcome:
    """Call this inside `runs.logged`. With `isolated`, even a few images go to worker processes."""
    ledger, run = plan.ledger, runs.current()
    assert run is not None
    isolated = isolated or any(ledger.images[name].unfinished for name in plan.due)
    try:
        samples = [due.sample for due in plan.due.values()]
        tasks = sum(max(1, due.pixels // _PHOTO) for due in plan.due.values())
        with resources.start(samples, ledger.out, isolated=isolated, tasks=tasks) as workers:
            if type(workers) is Workers and resources.workers is None and len(plan.paths) > 1:
                _fail_crashing(plan)
            _announce(plan)
            checkpoint_time = time.monotonic() + _CHECKPOINT_INTERVAL
            for name, result in _results(plan, workers, run.entry.command):
                _register_result(plan, name, result)
                if (start_time := time.monotonic()) > checkpoint_time:  # so that a kill loses few table rows
                    ledger.save()
                    duration = time.monotonic() - start_time
                    checkpoint_time = start_time + max(
                        _CHECKPOINT_INTERVAL, _CHECKPOINT_COST_RATIO * duration
                    )
            _remove_obsolete(plan)
    except BaseException:
        with contextlib.suppress(OSError):  # on a full disk, say: the first error is the one to show
            _record(plan, run, is_complete=False)
        raise
    _record(plan, run, is_complete=True)
    outcome = Outcome.of(plan)
    done, reused, flagged = len(outcome.written), len(outcome.up_to_date), len(outcome.flagged)
    run.entry.counts = {"done": done, "reused": reused, "failed": len(outcome.failed), "flagged": flagged}
    return outcome


def _register_result(plan: Plan, name: str, result: _Done | _Failed) -> None:
    ledger = plan.ledger
    before = ledger.images[name]
    if isinstance(result, _Failed):
        plan.fail(name, result.why)
        before.records, before.unfinished = [], result.crashed
        return
    row, due = result.row, plan.due[name]
    records = row.records if result.outputs or row.records else before.records
    ledger.images[name] = replace(
        before, digest=row.digest, stamp=row.stamp, records=records, unfinished=False
    )
    ledger.outputs |= result.outputs
    plan.due[name] = replace(
        due, kinds=tuple(kind for kind, path in due.paths.items() if path in result.outputs)
    )
    if plan.tables:
        plan.tables.add_rows(due.paths["mask"], name, row.stamp, result.table_rows)


def _remove_obsolete(plan: Plan) -> None:
    """Remove the outputs that describe a replaced mask and that the current model cannot write."""
    paths = [path for name in plan.good for path in plan.obsolete.get(name, ())]
    for path in filter(plan.ledger.stamps(paths).get, paths):
        remove_output(path)
        del plan.ledger.outputs[path]
    for directory in {posixpath.dirname(path) for path in paths}:
        remove_empty_directory(directory)


def _results(plan: Plan, workers: Workers, label: str) -> Iterator[tuple[str, _Done | _Failed]]:
    """A task for each small image. Then, for each large one, a task for each window and one to publish."""
    spec, notes = workers.share(plan.spec), itertools.count()
    small, large = ([d for d in plan.due.values() if is_large(d.pixels) == side] for side in (False, True))
    if plan.spec.run_ahead:
        plan.spec.run_ahead([due.sample for due in small if due.kinds], workers)
    results = workers.map(label, _attempt, small, spec, crashed=_crashed) if small else ()
    for result, due in zip(results, small, strict=True):
        if isinstance(result, _Done) and result.note and (said := next(notes)) <= _NOTES:
            workers.progress.say(result.note if said < _NOTES else "More images are treated likewise.")
        yield due.sample.name, result
    publishing: dict[str, Handle] = {}
    together = min(workers.slots(), _TOGETHER)
    for first in range(0, len(large), together):
        yield from _write_large(large[first : first + together], spec, workers, publishing)
    yield from zip(publishing, workers.gather(list(publishing.values())), strict=True)


def _write_large(
    group: list[Due], spec: Handle, workers: Workers, publishing: dict[str, Handle]
) -> Iterator[tuple[str, _Failed]]:
    """Write the blocks of several images as one queue, so that no worker waits at the end of each.

    It gives the images that fail, and adds to `publishing` a task for each of the others.
    """
    dues, images = {due.sample.name: due for due in group}, {}
    label = group[0].sample.name + f" and {len(group) - 1} more" * (len(group) > 1)
    opened = workers.map(f"opening {label}", _guarded, group, _begin, spec, crashed=_crashed)
    for image, name in zip(opened, dues, strict=True):
        if isinstance(image, _Failed):
            yield name, image
            continue
        images[name] = image
        if image.begun.note:
            workers.progress.say(image.begun.note)
    shared, blocks = workers.share(images), deque[_Block]()

    def publish(name: str) -> None:
        publishing[name] = workers.submit(_guarded, dues[name], _publish_among, shared, spec)

    for name, image in images.items():
        sample, windows = Sample(name, Source(str(dues[name].sample.image))), image.begun.windows
        if windows and windows.due:
            blocks += (_Block(sample, *block) for block in windows.due)
        else:
            publish(name)
    while blocks:
        for failed in workers.map(
            label, _guarded, [*blocks], _write_block, shared, crashed=_crashed, batch=1
        ):
            name = blocks.popleft().sample.name
            if failed:
                yield name, failed
                blocks = deque(block for block in blocks if block.sample.name != name)
                break
            if not blocks or blocks[0].sample.name != name:
                publish(name)


def _crashed(_: object, why: str) -> _Failed:
    return _Failed(why, True)


def _record(plan: Plan, run: runs.Run, is_complete: bool) -> None:
    ledger = plan.ledger
    run.manifest |= {"recipe": plan.spec.recipe, "failed": plan.failed}
    for name in plan.paths:
        ledger.images[name].failure = plan.failed.get(name, "")
    ledger.hand_over(run)
    if plan.tables:
        plan.protected_tables = plan.tables.write(create=is_complete and bool(plan.paths))
    else:
        ledger.save()


def _fail_crashing(plan: Plan) -> None:
    images = {
        due.sample.image: name
        for name, due in plan.due.items()
        if place_of(due.sample.image) and not is_large(due.pixels)
    }
    for image in crashing(list(images)):
        plan.fail(images[image], f"{image}: crashed the decoder, or took all memory. Export it again.")


def _announce(plan: Plan) -> None:
    """Note whose each output is before it is written, since this run may be killed."""
    ledger = plan.ledger
    for name in plan.good:
        image = ledger.images[name]
        image.unfinished = name in plan.due
        if image.unfinished and plan.due[name].kinds:
            image.records = None
        for path in plan.paths[name].values():
            output = ledger.outputs.setdefault(path, OutputRow())
            output.place, output.digest, output.image_name = image.place, image.digest, image.image_name
        if plan.tables and image.unfinished:
            ledger.masks.setdefault(plan.paths[name]["mask"], MaskRow(name))
    mask_paths = {due.paths["mask"] for due in plan.due.values() if "mask" in due.kinds}
    if plan.tables and any(ledger.outputs[path].stamp for path in mask_paths):
        plan.tables.write(pending_paths=mask_paths, create=False)
    elif plan.due:
        ledger.save()


def _attempt(due: Due, spec: OutputSpec) -> _Done | _Failed:
    return _guarded(due, _all_of, spec)


def _all_of(due: Due, spec: OutputSpec) -> _Done:
    image = _begin(due, spec)
    if windows := image.begun.windows:
        with _discard_if_changed(windows):
            for block in windows.due:
                windows.write(*block)
    return _publish(due, image, spec)


def _begin(due: Due, spec: OutputSpec) -> _Image:
    sample, large, given = due.sample, is_large(due.pixels), spec.outside.of(due.sample)
    with usage.recording() as used:
        with usage.timed("reading"):
            source, version = _open_input(sample.image, [given.unaries, given.proposals], large)
            stamp = spec.stamp(sample, image_digest := compute_image_digest(source, large))
        # If the image has changed since the plan was made, all its outputs are due.
        paths = {kind: due.paths[kind] for kind in due.kinds} if stamp == due.stamp else due.paths
        needs_quality = "mask" in paths or QUALITY in due.table_names
        task = Task(
            source,
            given,
            paths,
            stamp,
            due.paths,
            sample.name,
            version,
            large,
            needs_quality,
            due.output_tags,
        )
        _require_unedited(due, task)
        begun = spec.write(task) if paths or needs_quality else Begun(WriteResult({}))
    row = ImageRow(
        place_of(source), "", image_digest, stamp, sorted(used.records), image_name=source.image_name
    )
    return _Image(row, task, begun)


def _open_input(image: Source, outside_inputs: list[object], large: bool) -> tuple[Source, InputVersion]:
    """A small image is read once, so that the bytes that are hashed are those that are decoded.

    Files that may be read later are watched for changes. Only local files are watched in any case, since that
    costs no request.
    """
    others = [source for source in outside_inputs if isinstance(source, Source)]
    if large or not is_url(image.file_name):
        version = InputVersion.from_sources(image, [image, *others])
        return image if large else image.loaded(), version
    source = image.loaded()
    unread_files = [file for file in source.files if not file.is_loaded]
    return source, InputVersion.from_sources(image, [*unread_files, *others])


def _require_unedited(due: Due, task: Task) -> None:
    """Raise InputError if a user has edited an output since the plan was made, perhaps hours ago."""
    paths = (task.every if task.verifies_mask else task.paths).values()
    existing_paths = [] if due.overwrite else [path for path in paths if path in due.output_tags]
    edited_paths = [path for path in existing_paths if task.read_changed_stamp(path) == ""]
    destinations.refuse(dict.fromkeys(edited_paths, destinations.FOREIGN))


def _write_block(block: _Block, images: dict[str, _Image]) -> None:
    windows = images[block.sample.name].begun.windows
    assert windows is not None
    with _discard_if_changed(windows):
        windows.write(block.plane, block.window)


def _publish_among(due: Due, images: dict[str, _Image], spec: OutputSpec) -> _Done:
    return _publish(due, images[due.sample.name], spec)


def _publish(due: Due, image: _Image, spec: OutputSpec) -> _Done:
    task, result = image.task, image.begun.result
    if windows := image.begun.windows:
        with _discard_if_changed(windows):
            _require_unedited(due, task)
            task.input_version.require_unchanged()
            is_watched = task.input_version.is_tracked or not task.is_large
            if not is_watched and compute_image_digest(task.image, True) != image.row.digest:
                raise task.input_version.create_error()
            result = windows.publish()
    assert result is not None
    table_rows = {QUALITY: create_quality_rows(result.quality)} if result.quality else {}
    if spec.measure:
        table_names = spec.table_names if "mask" in result.paths else due.table_names
        table_rows |= spec.measure(task.image, due.paths["mask"], table_names)
    for path in result.paths.values():
        if path.endswith((".png", ".tif")) and not is_url(path):
            with contextlib.suppress(OSError):  # QGIS's overviews would show the old output when zoomed out
                files.remove(f"{path}.ovr")
    outputs = {path: observe(path, image.row) for path in result.paths.values()}
    return _Done(image.row, outputs, table_rows, image.begun.note)


@contextlib.contextmanager
def _discard_if_changed(windows: Windows) -> Iterator[None]:
    try:
        yield
    except InputChangedError:
        windows.discard()
        raise


def _guarded(item: Due | _Block, function: Callable[..., T], *arguments: object) -> T | _Failed:
    """A bad image fails alone. A store or an output folder that fails stops the run."""
    sample = item.sample
    try:
        with usage.timed("writing"):
            return function(item, *arguments)
    except InputError as error:
        return _Failed(str(error))
    except OSError as error:
        if error.errno in _BAD_NAME and isinstance(item, Due) and error.filename in item.paths.values():
            return _Failed(
                f"{sample.image}: {error.filename} cannot be written ({error.strerror}). Rename it."
            )
        raise
    except MemoryError:
        return _Failed(f"{sample.image}: needs more memory than there is. Run with fewer --workers.")
    except Exception as error:  # a bug that only this image brings out must not hold up the others
        where = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error}, in {Path(where.filename).name}:{where.lineno}"
        return _Failed(redact(f"{sample.image}: met a bug in pottics ({cause}). Please report it."))

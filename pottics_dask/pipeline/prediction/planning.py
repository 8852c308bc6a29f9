"""Decide which outputs are up to date, which must be written, and which must not be touched."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from pottics_dask.data import Dataset, Sample, Source
from pottics_dask.data.inputs import Listing, as_listing, place_of
from pottics_dask.errors import InputError
from pottics_dask.execution.workers import Workers
from pottics_dask.io.listing import concurrently, statuses
from pottics_dask.io.source import is_url
from pottics_dask.io.tree import stem
from pottics_dask.pipeline.outside import OutsideIndex
from pottics_dask.pipeline.prediction import destinations
from pottics_dask.pipeline.prediction.forms import form_of, is_large
from pottics_dask.pipeline.prediction.input_versions import compute_image_digest
from pottics_dask.pipeline.prediction.ledger import Ledger, Rows
from pottics_dask.pipeline.prediction.tables import DirectoryTables
from pottics_dask.store import digest, usage

Paths = dict[str, str]
"""One image's output files, by kind, such as "mask" or "overlays"."""


def _get_no_paths(_sample: Sample, _form: str) -> Paths:
    return {}


@dataclass(frozen=True)
class OutputSpec:
    """What a command writes for each image."""

    recipe: str  # a hash of everything but the image that decides the outputs
    paths: Callable[[Sample, str], Paths]  # from the output folder, given the format that suits the image
    write: Callable[..., Any]  # takes a `tasks.Task` on a worker, and gives a `tasks.Begun`
    measure: Callable[[Source, str, Collection[str]], dict[str, Rows]] | None = None  # a mask, for the tables
    outside: OutsideIndex = field(default_factory=OutsideIndex)
    channels: int | None = None  # that the images should have, which may settle their axes
    run_ahead: Callable[[list[Sample], Workers], None] | None = None  # before the small images are written
    table_names: tuple[str, ...] = ()  # in which each mask has rows
    # As `paths`, for outputs that were not requested. If an earlier run wrote one, it is kept up to date...
    optional_paths: Callable[[Sample, str], Paths] = _get_no_paths
    obsolete_paths: Callable[[Sample, str], Paths] = _get_no_paths  # ...or removed, if it cannot be written

    def stamp(self, sample: Sample, image_digest: str) -> str:
        """The stamp that this image's outputs carry when they are up to date."""
        outside = self.outside.of(sample).digest() if self.outside.given else None
        return digest(self.recipe, image_digest, outside, *filter(None, [sample.image.axes]))


@dataclass(frozen=True, slots=True)
class Due:
    """An image that needs work."""

    sample: Sample
    paths: Paths
    kinds: tuple[str, ...]  # of the outputs to write; none if the image is only to be measured
    stamp: str  # that its other outputs have
    pixels: int
    table_names: tuple[str, ...]  # of the tables that lack its rows
    output_tags: dict[str, str]  # of its existing outputs, by path
    overwrite: bool  # whether an output that is edited during the run may be replaced


@dataclass
class Plan:
    """What a run will do. The mappings are by the images' names."""

    spec: OutputSpec
    ledger: Ledger
    inputs: Listing
    paths: dict[str, Paths]
    failed: dict[str, str]  # and why
    changed: dict[str, float]  # when each image's file last did
    tables: DirectoryTables | None
    due: dict[str, Due] = field(default_factory=dict)
    conflicts: dict[str, tuple[str, str]] = field(default_factory=dict)  # a path not to write, and why
    obsolete: dict[str, list[str]] = field(default_factory=dict)  # outputs to remove once the image is done
    protected_tables: list[str] = field(default_factory=list)  # a user's files, which were not updated

    def postpone(self, name: str) -> None:
        """Leave an image out of this run."""
        for mapping in (self.paths, self.failed, self.due, self.conflicts):
            mapping.pop(name, None)

    def fail(self, name: str, why: str) -> None:
        self.due.pop(name, None)
        self.failed[name] = why

    @property
    def good(self) -> list[str]:
        """The images whose outputs are up to date, or will be."""
        return [name for name in self.paths if name not in self.failed]


@usage.timed("planning")
def make_plan(
    spec: OutputSpec, inputs: Dataset, ledger: Ledger, overwrite: bool, tables: DirectoryTables | None = None
) -> Plan:
    """Nothing is written. The caller decides what becomes of the plan's `conflicts`."""
    inputs = _without_outputs(as_listing(inputs), ledger)
    inputs = replace(inputs, documents=inputs.documents + spec.outside.files())
    ledger.header_cache = inputs.header_cache or ledger.header_cache
    changed = ledger.look_at(inputs)
    remote = any(is_url(str(sample.image)) for sample in inputs.samples[:1])
    unknown = [sample for sample in inputs if not ledger.images[sample.name].form]
    concurrently(lambda sample: _read_header(sample, ledger, spec), unknown, remote=remote)
    paths, optional, obsolete = (
        {sample.name: _resolve_paths(get_paths, sample, ledger) for sample in inputs}
        for get_paths in (spec.paths, spec.optional_paths, spec.obsolete_paths)
    )
    failed = {problem.name or "": str(problem) for problem in inputs.problems}
    plan = Plan(spec, ledger, inputs, paths, failed, changed, tables)
    every = [path for own in paths.values() for path in own.values()]
    reserved = {*every, *ledger.masks}  # the mask of an image named overlays/x is not the overlay of x
    unrequested = {
        name: {kind: path for kind, path in (optional[name] | obsolete[name]).items() if path not in reserved}
        for name in paths
    }
    stamps = ledger.stamps(every + [path for own in unrequested.values() for path in own.values()])

    # An image with no outputs is due whatever it holds, so only its worker reads it.
    old = [s for s in inputs if any(map(stamps.get, (paths[s.name] | unrequested[s.name]).values()))]
    concurrently(lambda sample: _identify(sample, plan), old, remote=remote)
    for sample in inputs:
        if sample.name not in failed:  # or it could not be read, so nothing is known of its outputs
            _include_existing(plan, sample.name, unrequested[sample.name], obsolete[sample.name], stamps)
            _schedule_image(plan, sample, stamps, overwrite)

    written = {due.paths[kind]: stamps[due.paths[kind]] for due in plan.due.values() for kind in due.kinds}
    barred = destinations.barred(written, inputs, overwrite) | destinations.shared(every)
    if not overwrite:
        barred = _of_other_images(plan) | barred
    plan.conflicts = {n: (p, barred[p]) for n, own in paths.items() for p in own.values() if p in barred}
    return plan


def _resolve_paths(get_paths: Callable[[Sample, str], Paths], sample: Sample, ledger: Ledger) -> Paths:
    relative_paths = get_paths(sample, ledger.images[sample.name].form or "png")
    return {kind: f"{ledger.out}/{path}" for kind, path in relative_paths.items()}


def _include_existing(
    plan: Plan, name: str, candidates: Paths, obsolete_kinds: Collection[str], stamps: dict[str, str | None]
) -> None:
    """Add to the plan the unrequested outputs that earlier runs wrote for an image, unless they were edited.

    If one class's mask is outdated, the masks of all current classes are written.
    """
    if not candidates:
        return
    row, paths, outputs = plan.ledger.images[name], plan.paths[name], plan.ledger.outputs
    existing = {
        kind: path
        for kind, path in candidates.items()
        if stamps[path] and (stamps[paths["mask"]] or outputs[path].place in ("", row.place))
    }
    outdated_groups = {kind.split()[0] for kind, path in existing.items() if stamps[path] != row.stamp}
    for kind, path in candidates.items():
        if kind in obsolete_kinds:
            if kind in existing and stamps[path] != row.stamp:
                plan.obsolete.setdefault(name, []).append(path)
        elif kind in existing or (stamps[path] is None and kind.split()[0] in outdated_groups):
            paths[kind] = path


def _schedule_image(plan: Plan, sample: Sample, stamps: dict[str, str | None], overwrite: bool) -> None:
    """Add the image to `plan.due` if an output or a table row is missing or outdated."""
    ledger = plan.ledger
    row, paths = ledger.images[sample.name], plan.paths[sample.name]
    kinds = tuple(kind for kind, path in paths.items() if not row.stamp or stamps[path] != row.stamp)
    for kind, path in paths.items():
        if path in ledger.outputs:
            ledger.outputs[path].stale = bool(stamps[path]) and kind in kinds
    table_names = plan.tables.list_missing(paths["mask"], row.stamp) if plan.tables else ()
    if kinds or table_names:
        tags = {path: ledger.outputs[path].tag for path in paths.values() if path in ledger.outputs}
        plan.due[sample.name] = Due(sample, paths, kinds, row.stamp, row.pixels, table_names, tags, overwrite)


def _read_header(sample: Sample, ledger: Ledger, spec: OutputSpec) -> None:
    row = ledger.images[sample.name]
    with contextlib.suppress(Exception):  # the image's worker meets the same fault, and reports it
        row.form, row.pixels = form_of(sample.image, spec.channels)


def _identify(sample: Sample, plan: Plan) -> None:
    """Note in the ledger the stamp that the image's outputs should have."""
    row = plan.ledger.images[sample.name]
    try:
        row.digest = row.digest or compute_image_digest(sample.image, is_large(row.pixels))
        row.stamp = plan.spec.stamp(sample, row.digest)
    except InputError as error:
        plan.fail(sample.name, str(error))


def _of_other_images(plan: Plan) -> dict[str, str]:
    """The outputs that are due, but belong to another image of the same name that still exists."""
    places, taken = {place_of(sample.image) for sample in plan.inputs} | {""}, {}
    for name, due in plan.due.items():
        for path in due.paths.values():
            old = plan.ledger.outputs.get(path)
            if (
                old
                and old.stale
                and old.place not in places
                and old.digest != plan.ledger.images[name].digest
            ):
                taken[path] = old
    # Of a URL we know only what this run's listing shows.
    unknown = {old.place for old in taken.values() if is_url(old.place) and not plan.inputs.covers(old.place)}
    present = unknown | statuses({old.place for old in taken.values()} - unknown).keys()
    taken = {path: old for path, old in taken.items() if old.place in present}
    for old in taken.values():
        old.stale = False
    return {path: destinations.TAKEN.format(old.place) for path, old in taken.items()}


def _without_outputs(inputs: Listing, ledger: Ledger) -> Listing:
    """Drop an earlier run's outputs, which are listed as images if they lie inside the input folder."""
    places = {sample.name: place_of(sample.image) for sample in inputs}
    inside = [place for place in places.values() if place.startswith(f"{ledger.out}/")]
    if not (ours := {place for place, stamp in ledger.stamps(inside).items() if stamp}):
        return inputs
    kept = [sample for sample in inputs if places[sample.name] not in ours]
    # Beside its own output x.png, the image x.jpg was named x_jpg.
    uses, freed = Counter(stem(places[s.name]) for s in kept), set(map(stem, ours))
    for at, sample in enumerate(kept):
        if (own := stem(places[sample.name])) in freed and uses[own] == 1:
            kept[at] = replace(sample, name=sample.name.rpartition("_")[0] or sample.name)
    return replace(inputs, samples=tuple(kept), whole=None)

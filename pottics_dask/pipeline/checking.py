"""Decode every image and mask on the workers, before any costly work."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from pottics_dask.data import (
    DataProblem,
    Dataset,
    Encoding,
    Findings,
    Sample,
    Survey,
    abridged,
    inspect_sample,
    survey,
)
from pottics_dask.data.checks import cutting
from pottics_dask.data.checks.inspection import Inspected, in_windows
from pottics_dask.data.checks.surveys import meaning
from pottics_dask.data.checks.unannotated import get_empty_reading
from pottics_dask.data.layouts.vector.classes import alias_class_codes
from pottics_dask.errors import InputError
from pottics_dask.execution.workers import Workers
from pottics_dask.images import open_image
from pottics_dask.images.rasters import is_large
from pottics_dask.pipeline.model import Model

FAILED = "failed image"  # the kind of problem of one that an earlier attempt could not work on
SKIP_HINT = "To go on without these files, pass --skip-bad (skip_bad=True in Python)."


def check(
    dataset: Dataset,
    size: int,
    workers: Workers,
    encoding: Encoding | None = None,
    channels: str | None = None,
    windowed: bool = False,
) -> tuple[Survey, dict[str, Findings]]:
    """Given the `channels` to train on, learn the scaling. Otherwise keep that of a model's `encoding`.

    Stacks are cut into planes. If any image is large, or `windowed` says so, all are cut into windows,
    so that they are seen at one scale. The findings include those of the windows.
    """
    empty_as = get_empty_reading(dataset)
    dataset = replace(dataset, empty_as=empty_as)
    if encoding and encoding.objects and dataset.read_as in (None, "classes"):
        dataset = dataset.reading(encoding.objects)
    encoding = encoding and alias_class_codes(encoding, dataset)
    known = {problem.name for problem in dataset.problems if problem.kind == FAILED}
    findings = {name: Findings(name) for name in known if name}
    samples = [sample for sample in dataset if sample.name not in known]
    reading = encoding if encoding and channels is None else channels or ""
    findings |= {
        f.name: f for f in workers.map("checking", _inspect, samples, size, reading, crashed=_unusable)
    }
    masked = [s for s in samples if s.supervision == "mask" and not findings[s.name].errors]
    windowed |= any(findings[sample.name].is_large for sample in masked)
    jobs = [(sample, findings[sample.name]) for sample in masked]
    jobs = [(s, found) for s, found in jobs if found.planes > 1 or (windowed and not found.fits_a_window)]
    if jobs:
        scans = list(workers.map("labels", cutting.scan, jobs, reading, windowed, empty_as))
        findings |= {scan.findings.name: scan.findings for scan in scans}
        if meant := meaning(dataset, findings, encoding):
            cells = {scan.findings.name: cutting.labelled_cells(scan.cells, meant) for scan in scans}
            choose: Callable = sorted if isinstance(reading, Encoding) else cutting.enough
            chosen = [(sample, places) for sample, _ in jobs if (places := choose(cells[sample.name]))]
            cut = workers.map("cutting", cutting.cut, chosen, reading, cutting.are_few(masked))
            windows = [window for own in cut for window in own if window.name not in known]
            inspected = _inspected(windows, size, reading, workers)
            for sample, _ in jobs:
                name = sample.name
                findings[name] = cutting.joined(sample, findings[name], inspected[name], len(cells[name]))
    verdict = survey(dataset, findings.values(), encoding)
    parts = in_windows([(sample, findings[sample.name]) for sample in dataset])
    return verdict, findings | {sample.name: found for sample, found in parts}


def _inspected(
    windows: Sequence[Sample], size: int, reading: str | Encoding, workers: Workers
) -> dict[str, Inspected]:
    """By their images' names. Training takes one of identical windows, or blank ones would link groups."""
    found, seen = defaultdict(list), set()
    results = workers.map("checking windows", _inspect, windows, size, reading, crashed=_unusable)
    for own, window in zip(results, windows, strict=True):
        content = own.image_digest, own.labels, own.counts
        if own.errors or isinstance(reading, Encoding) or content not in seen:
            found[window.whole_name].append((window, own))
        seen.add(content)
    return found


def is_windowed(model: Model) -> bool:
    return bool(model.learned.extent and model.learned.extent.is_window)


def tasks_in(samples: Sequence[Sample]) -> int:
    """How many photos' worth of work a few samples are, by their headers. Arrays in memory are not sent."""
    count = 0
    for sample in samples[:8]:
        with suppress(InputError):
            if isinstance(sample.image.location, str):
                image = open_image(sample.image)
                count += image.planes * (image.shape[0] * image.shape[1] >> 20 if is_large(image) else 1)
    return count


def _inspect(sample: Sample, size: int, channels: str | Encoding) -> Findings:
    try:
        return inspect_sample(sample, size, channels)
    except MemoryError:
        return _unusable(sample, f"{sample.image}: does not fit in memory. Scale it down.")


def _unusable(sample: Sample, why: str) -> Findings:
    return Findings(sample.name, errors=(DataProblem(sample.name, "unusable image", why),))


def require_usable(verdict: Survey, skip_bad: bool, workers: Workers) -> Encoding:
    """Raises InputError with every error, unless they are all of single files and those may be skipped."""
    for line in verdict.sources():
        workers.progress.say(line[0].lower() + line[1:])
    for line in abridged(verdict.remarks, 3):
        workers.progress.say(f"note: {line}")
    skippable = all(error.name is not None for error in verdict.errors)
    if verdict.encoding is None or (verdict.errors and not (skip_bad and skippable)):
        hint = [SKIP_HINT] * skippable
        raise InputError("\n".join([*abridged(verdict.errors), *hint]))
    for line in abridged(verdict.errors):
        workers.progress.say(f"skipped: {line}")
    return verdict.encoding

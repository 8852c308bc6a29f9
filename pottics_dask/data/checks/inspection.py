"""Check one sample alone: decode it, and count its labels."""

from dataclasses import dataclass, replace

import numpy as np

from pottics_dask.data.checks.channels import decode, open_checked
from pottics_dask.data.dataset import Sample
from pottics_dask.data.duplicates.signatures import compute_signature
from pottics_dask.data.labels.encoding import Encoding, Label
from pottics_dask.data.labels.masks import SMEAR_REMEDY, Mask, Supervision
from pottics_dask.data.labels.placement import draw_labels, without_nodata
from pottics_dask.data.problems import DataProblem
from pottics_dask.errors import InputError
from pottics_dask.images.photos import DEFAULT_SIZE, resample, working_shape
from pottics_dask.images.rasters import Header, is_large, window_side
from pottics_dask.images.summary import Summary


@dataclass(frozen=True)
class Findings:
    """What one sample holds, before the set has decided what its labels mean."""

    name: str
    size: int = DEFAULT_SIZE
    image_digest: str = ""  # of the decoded pixels and their shape; empty if they cannot be read
    shape: tuple[int, int] | None = None
    summary: Summary | None = None  # of the image's values, from which the scaling is learned
    signature: bytes = b""  # for finding near-duplicates; empty if the image is only to be scored
    labels: tuple[Label, ...] = ()
    counts: tuple[int, ...] = ()
    fringes: tuple[Label, ...] = ()  # labels found mostly in one-pixel steps between two others
    losses: tuple[tuple[int, int], ...] = ()  # labels mostly lost at the working size, and what replaces each
    weakly: Supervision | None = None  # as in Mask
    hidden: tuple[str, ...] = ()  # as in Mask
    nodata: Label | None = None  # as in Mask
    tints: tuple[Label, ...] = ()  # as in Mask
    errors: tuple[DataProblem, ...] = ()
    remarks: tuple[DataProblem, ...] = ()
    planes: int = 1
    is_large: bool = False  # neither a large image nor a stack is read until it is cut into `windows`
    fits_a_window: bool = True
    windows: tuple[tuple[Sample, "Findings"], ...] | None = None
    canvas: Label | None = None  # an empty label, if nearly all of a large image's windows hold nothing else
    pixel_size: tuple[float, float] | None = None  # as in LazyImage
    nodata_labels: tuple[Label, ...] = ()  # labels that occur only where the image has no data
    skipped_planes: tuple[Label, ...] = ()  # the only label of each empty plane that was left out


Inspected = list[tuple[Sample, Findings]]


def in_windows(inspected: Inspected) -> Inspected:
    """With each sample that was cut replaced by its windows."""
    return [
        pair for whole in inspected for pair in ([whole] if whole[1].windows is None else whole[1].windows)
    ]


def inspect_sample(sample: Sample, size: int = DEFAULT_SIZE, channels: str | Encoding = "") -> Findings:
    """Decode an image and its labels. What is wrong with them is returned, not raised.

    `channels` is the setting of that name for training, or the encoding of a model that is to be scored.
    """
    findings = Findings(sample.name, size)
    try:
        image = open_checked(sample.image, channels)
        fits_a_window = max(image.shape) <= window_side(image)
        findings = replace(findings, fits_a_window=fits_a_window, pixel_size=image.pixel_size)
        if (image.planes > 1 or is_large(image)) and not sample.is_weak:
            return replace(findings, shape=image.shape, planes=image.planes, is_large=is_large(image))
        decoded = decode(image, channels)
    except InputError as error:
        return replace(findings, errors=(DataProblem(sample.name, "unusable image", str(error)),))
    header = Header.of(decoded.image)
    findings = replace(findings, image_digest=decoded.digest, shape=header.shown, summary=decoded.summary)
    if sample.labels is None:
        return findings
    if not isinstance(channels, Encoding):
        findings = replace(findings, signature=compute_signature(decoded.pixels))
    try:
        full_mask = draw_labels(sample.labels, header)
        mask = without_nodata(full_mask, decoded.pixels.valid)
        require_no_jpeg(sample, mask)
    except InputError as error:
        return replace(findings, errors=(DataProblem(sample.name, "unusable labels", str(error)),))
    return replace(
        findings,
        labels=mask.labels,
        counts=mask.counts,
        fringes=_fringes(mask),
        losses=_losses(mask, size),
        weakly=mask.weakly,
        hidden=mask.hidden,
        nodata=mask.nodata,
        tints=mask.tints,
        nodata_labels=tuple(label for label in full_mask.labels if label not in mask.labels),
        remarks=_orientation_remarks(sample, header, mask),
    )


def require_no_jpeg(sample: Sample, mask: Mask) -> None:
    if mask.jpeg:
        raise InputError(f"{sample.labels}: is a JPEG, and that compression smears labels. {SMEAR_REMEDY}")


def _orientation_remarks(sample: Sample, header: Header, mask: Mask) -> tuple[DataProblem, ...]:
    if header.orientation == 1 or header.shown != header.stored or mask.oriented:
        return ()
    message = (
        f"{sample.image}: its EXIF orientation ({header.orientation}) turns or mirrors it without changing "
        "its size, so its labels fit either way. They are laid on the photo as a viewer shows it; "
        "check the overlay."
    )
    return (DataProblem(sample.name, "EXIF orientation", message),)


def _fringes(mask: Mask) -> tuple[Label, ...]:
    """The labels that lie mostly in one-pixel steps between two different labels, as antialiasing leaves."""
    if len(mask.labels) < 3 or all(label.name for label in mask.labels):
        return ()
    steps = np.zeros(mask.codes.shape, bool)
    for codes, marks in ((mask.codes, steps), (mask.codes.T, steps.T)):
        changes = codes[1:] != codes[:-1]
        marks[1:-1] |= changes[1:] & changes[:-1] & (codes[2:] != codes[:-2])
    is_fringe = 2 * _histogram(mask.codes[steps], len(mask.labels)) > mask.counts
    if 2 * np.dot(is_fringe, mask.counts) > mask.codes.size and _are_class_numbers(mask.labels):
        return ()
    return tuple(label for label, fringe in zip(mask.labels, is_fringe, strict=True) if fringe)


def _are_class_numbers(labels: tuple[Label, ...]) -> bool:
    """Tells finely textured labels from a photo, whose many values fill 8, 10 or more bits."""
    top = max(label.value or 0 for label in labels)
    return len(labels) <= 32 or 255 < top < min(1023, 2 * len(labels))


def _losses(mask: Mask, size: int) -> tuple[tuple[int, int], ...]:
    shape = working_shape(mask.codes.shape, size)
    if shape == mask.codes.shape:
        return ()
    restored = resample(resample(mask.codes, shape), mask.codes.shape)
    changed = restored != mask.codes
    before, after = mask.codes[changed], restored[changed]
    lost = np.flatnonzero(2 * _histogram(before, len(mask.labels)) > mask.counts)[:256]
    return tuple(
        (int(code), int(_histogram(after[before == code], len(mask.labels)).argmax())) for code in lost
    )


def _histogram(codes: np.ndarray, length: int) -> np.ndarray:
    """In pieces, since bincount first widens its input to 64 bits."""
    pieces = np.array_split(codes, 1 + codes.size // 2**20)
    return np.sum([np.bincount(piece, minlength=length) for piece in pieces], axis=0)

"""Ask whether images and planes without annotations are background or unlabelled."""

from collections.abc import Iterator

from pottics_dask.data.checks.inspection import Findings, Inspected
from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.boxes import BoxOrOutlineLabels
from pottics_dask.data.labels.empty import is_canvas_label
from pottics_dask.data.labels.encoding import UNTOLD, VOID, Encoding, Label
from pottics_dask.data.layouts.class_tables import has_tool_table
from pottics_dask.data.problems import DataProblem, listed

# From this fraction and count, unannotated images may be an unfinished task instead of negative examples.
_MIN_EMPTY_FRACTION, _MIN_EMPTY_COUNT = 0.25, 2
_ANSWERS = "If they are all background, pass --empty-as background. If not, pass --empty-as unlabelled."


def get_empty_reading(dataset: Dataset) -> str | None:
    """Return `dataset.empty_as`, or "background" if `read_as` states that every value is a class."""
    return dataset.empty_as or ("background" if dataset.read_as == "classes" else None)


def is_unannotated(findings: Findings) -> bool:
    """Return whether the labels of an image consist of a labelling tool's empty canvas."""
    labels = [label for label in findings.labels if label != UNTOLD]
    return bool(labels) and all(map(is_canvas_label, labels)) and not findings.nodata_labels


def drop_unannotated(dataset: Dataset, inspected: Inspected) -> tuple[Inspected, list[DataProblem]]:
    """Return the samples that count as labelled under `dataset.empty_as`, and a remark about the others."""
    if dataset.empty_as != "unlabelled":
        return inspected, []
    dropped = {
        s.name: s.image for s, findings in inspected if is_unannotated(findings) or _has_no_plane(findings)
    }
    if not dropped:
        return inspected, []
    message = (
        f"{len(dropped)} images have no annotations, and are left out: {listed([*dropped.values()], 3)}."
    )
    remaining = [pair for pair in inspected if pair[0].name not in dropped]
    return remaining, [DataProblem(None, "unannotated images", message)]


def find_unannotated_questions(
    dataset: Dataset, usable: Inspected, encoding: Encoding, is_scoring: bool
) -> Iterator[DataProblem]:
    """Yield the errors that `empty_as` answers. Empty planes are asked about only if `is_scoring`."""
    if get_empty_reading(dataset):
        return
    is_exported = has_tool_table(dataset)  # CVAT's mask exports have a black mask for an unannotated image
    exported = [pair for pair in usable if is_exported or isinstance(pair[0].labels, BoxOrOutlineLabels)]
    empty_samples = [s for s, f in exported if is_unannotated(f) and _has_class(f.labels, encoding)]
    if question := _ask_about_images(dataset, empty_samples, {sample.name for sample, _ in exported}):
        yield question
    stacks = [pair for pair in usable if _has_class(pair[1].skipped_planes[:1], encoding)]
    if is_scoring and stacks:
        counts = listed([f"{len(f.skipped_planes)} of {f.planes} in {s.labels}" for s, f in stacks], 3)
        yield DataProblem(None, "empty planes", f"Many planes have no annotations: {counts}. {_ANSWERS}")


def find_skipped_plane_remarks(usable: Inspected, encoding: Encoding) -> Iterator[DataProblem]:
    """Yield a remark for each stack whose empty planes were left out."""
    for sample, findings in usable:
        if _has_class(findings.skipped_planes[:1], encoding):
            message = (
                f"{sample.labels}: {len(findings.skipped_planes)} of its {findings.planes} planes are empty, "
                "and count as unlabelled. If they are all background, pass --empty-as background."
            )
            yield DataProblem(sample.name, "empty planes", message)


def _has_no_plane(findings: Findings) -> bool:
    return len(findings.skipped_planes) == findings.planes


def _has_class(labels: tuple[Label, ...], encoding: Encoding) -> bool:
    return any(index != VOID for index in encoding.lookup(labels))


def _ask_about_images(dataset: Dataset, empty_samples: list[Sample], names: set[str]) -> DataProblem | None:
    """Test the whole dataset and then each split, since `train` and `evaluate` read only one."""
    subsets = {"": names} | {f" in the split {split!r}": names & own for split, own in dataset.splits.items()}
    for description, members in subsets.items():
        images = [sample.image for sample in empty_samples if sample.name in members]
        if len(images) >= max(_MIN_EMPTY_COUNT, _MIN_EMPTY_FRACTION * len(members)):
            message = (
                f"{len(images)} of the {len(members)} images{description} have no annotations: "
                f"{listed(images, 3)}. {_ANSWERS}"
            )
            return DataProblem(None, "unannotated images", message)
    return None

"""Checks a listing for files that should have been joined, and reports those that were without `--join`."""

from dataclasses import replace
from typing import TypeVar

from pottics_dask.data.dataset import Dataset
from pottics_dask.data.image_resolver import ImageResolver
from pottics_dask.data.join_patterns import ImageFile
from pottics_dask.data.join_proposals import format_option, refuse_band_files, suggest_by_names
from pottics_dask.data.problems import DataProblem
from pottics_dask.io.source import JoinedFiles, Source

DatasetType = TypeVar("DatasetType", bound=Dataset)

JOIN_REMARK = "files of one image"


def review_joins(dataset: DatasetType, resolver: ImageResolver) -> DatasetType:
    """Return `dataset` with a remark of the kind `JOIN_REMARK` where one applies.

    Raises
    ------
    InputError
        If `--join` matches no file, or if it is absent and the images are evidently bands of one scene.
    """
    if resolver.is_join_specified:
        if dataset:
            resolver.require_matches(dataset[0].image)
        return dataset
    label_files = {sample.image: sample.labels.source for sample in dataset if sample.labels}

    def share_labels(first: Source, second: Source) -> bool:
        return first in label_files and label_files[first] == label_files.get(second)

    files = [ImageFile(sample.name, sample.image) for sample in dataset if len(sample.image.files) == 1]
    joined = next((s.image for s in dataset if isinstance(s.image, JoinedFiles) and s.image.pattern), None)
    if label_files or not joined:  # the bands that a model does not read fail alone
        refuse_band_files(files, resolver.headers, share_labels if label_files else None)
    message = ""
    if joined:
        message = (
            f"The files of the channels {', '.join(joined.channel_names)} are read as one image, as with "
            f"{format_option(joined.pattern)}."
        )
    elif len(label_files) < len(dataset):
        message = suggest_by_names(files, "C")
    return (
        replace(dataset, remarks=(*dataset.remarks, DataProblem(None, JOIN_REMARK, message)))
        if message
        else dataset
    )

"""nnU-Net's raw layout: dataset.json, a file for each channel in imagesTr/, and masks in labelsTr/."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.encoding import Encoding, Label
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.layouts.annotated import separated
from pottics_dask.data.layouts.pairing import assemble
from pottics_dask.data.problems import DataProblem
from pottics_dask.errors import InputError
from pottics_dask.io.source import JoinedFiles, Source
from pottics_dask.io.text import expecting, read_json
from pottics_dask.io.tree import Tree, fold, stem

_SPLITS = {"train": "Tr", "test": "Ts"}


def read(tree: Tree) -> Dataset | None:
    if not (images := tree.folder("imagesTr")) or not tree.folder("labelsTr"):
        return None
    if not (path := tree.find("dataset.json")):
        raise InputError(f"{tree}: has nnU-Net's folders, but not its dataset.json. Add that file.")
    if not images.images:
        raise InputError(
            f"{images}: holds {images.files[0]}, but no image in a known format. Save the images "
            "and their labels as NIfTI, TIFF or PNG."
        )
    settings = read_json(source := tree.source(path))
    with expecting("nnU-Net", source):
        table = _table(settings["labels"])
        channels = len(settings.get("channel_names") or settings.get("modality") or ())
    samples, problems = separated(entry for split in _SPLITS for entry in _entries(tree, split, channels))
    return assemble("nnU-Net", samples, problems, table=table, documents=(source,))


def _table(labels: dict[str, Any]) -> Encoding:
    """A value that is in several regions takes the name of the smallest. `ignore` marks unlabelled pixels."""
    if all(key.isdecimal() for key in labels) and not any(str(v).isdecimal() for v in labels.values()):
        labels = {name: value for value, name in labels.items()}  # the first version's way round
    regions = {name.strip(): value if isinstance(value, list) else [value] for name, value in labels.items()}
    largest_first = sorted(regions, key=lambda name: -len(regions[name]))
    names = {int(value): name for name in largest_first for value in regions[name]}
    if not names or not 0 <= min(names) <= max(names) <= 65535:
        raise ValueError("its labels must have values from 0 to 65535")
    entries = [Label(value, name=name) for value, name in sorted(names.items())]
    void = [label for label in entries if fold(label.name or "") == "ignore"]
    return Encoding.of((label for label in entries if label not in void), void)


def with_channels_joined(samples: list[Sample], tree: Tree) -> list[Sample]:
    """The images to segment, with the channel files of each case in imagesTr/ or imagesTs/ as one image."""
    cases, result = defaultdict(list), []
    for sample in sorted(samples, key=lambda sample: sample.name):
        match = re.fullmatch(
            r"(.*/imagest[rs]/[^/]+)_\d{4}", stem(fold(sample.image.file_name).partition("::")[0])
        )
        if match and not isinstance(sample.image, JoinedFiles):
            cases[match[1]].append(sample)
        else:
            result.append(sample)
    json_files = {
        fold(tree.source(path).file_name).partition("::")[0] for path in tree.files if path.endswith(".json")
    }
    for case, channels in cases.items():
        image = _join_channels([sample.image for sample in channels], f"{case}.json" in json_files)
        name = stem(channels[0].name)[:-5] if len(channels) > 1 else channels[0].name
        result.append(replace(channels[0], name=name, image=image))
    return result


def _join_channels(files: list[Source], has_spacing_file: bool) -> Source:
    """nnU-Net's 3D TIFFs do not name their axes. Only they have a JSON file with their spacing."""
    return JoinedFiles.from_channels(files).with_axes("ZYX" if has_spacing_file else None)


def _channel_files(images: Tree) -> dict[str, dict[int, Source]]:
    """The files of each case by their channel numbers, from names such as case_0001.png."""
    cases: dict[str, dict[int, Source]] = defaultdict(dict)
    for path in images.images:
        match = re.fullmatch(r"(.+)_(\d{4})", stem(path))
        case, channel = (match[1], int(match[2])) if match else (stem(path), 0)
        cases[case][channel] = images.source(path)
    return cases


def _entries(tree: Tree, split: str, channels: int) -> Iterator[Sample | DataProblem]:
    if not (images := tree.folder("images" + _SPLITS[split])):
        return
    labels = tree.folder("labels" + _SPLITS[split])
    masks = {stem(path): labels.source(path) for path in labels.images} if labels else {}
    cases = _channel_files(images)
    # Colour photos are the exception that keeps several channels in one file.
    last = max(map(max, cases.values()), default=0)
    count = max(channels, last + 1) if last else 1
    for case, files in cases.items():
        mask = masks.pop(case, None)
        if missing := [at for at in range(count) if at not in files]:
            message = f"{images}: has no file {case}_{missing[0]:04} for that channel of {case}. Add it."
            yield DataProblem(f"{case} (missing)", "missing channel", message, split)
        else:
            image = _join_channels([files[at] for at in range(count)], bool(images.find(f"{case}.json")))
            yield Sample(case, image, MaskFile(mask) if mask else None, split)
    for case, mask in masks.items():
        message = f"{mask}: has no image {case}_0000 in {images}. Add it, or remove the mask."
        yield DataProblem(f"{case} (mask)", "unpaired mask", message, split)

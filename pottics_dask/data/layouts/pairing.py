"""What the readers share: pairing images with masks, and naming the result."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pottics_dask.data.dataset import SPLIT_NAMES, Dataset, Sample, role
from pottics_dask.data.labels.class_masks import ClassMasks, is_binary
from pottics_dask.data.labels.masks import Labels, MaskFile
from pottics_dask.data.layouts.covering import describe_several_masks, find_covering_masks
from pottics_dask.data.layouts.image_matching import Files, join_channels_by_masks, match_masks, suggest_join
from pottics_dask.data.layouts.matching import Match, without_role
from pottics_dask.data.names import unique_names
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.io.source import Source
from pottics_dask.io.tree import Tree, fold, stem

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "photos")
MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "ann_dir", "gt", "groundtruth")


def split_of(path: str) -> str | None:
    """The split that a path's first folder stands for, if any."""
    folder, slash, _ = path.partition("/")
    return fold(folder) if slash and role(folder) in SPLIT_NAMES else None


def pair(images: Tree, masks: Tree | None) -> tuple[list[Sample], list[DataProblem]]:
    """Samples named by their paths, and a problem for each mask that fits no single image."""
    labels = {path: masks.source(path) for path in masks.images} if masks else {}
    return pair_files({path: images.source(path) for path in images.images}, labels, str(images))


def pair_files(images: Files, masks: Files, place: str) -> tuple[list[Sample], list[DataProblem]]:
    """As `pair`, for files from anywhere. `place` says in messages where the images are."""
    by_name = match_masks(images, masks)
    unpaired = [path for path, match in by_name.items() if not match.images]
    if unpaired and (joined := join_channels_by_masks(images, unpaired)):
        images, by_name = joined, match_masks(joined, masks)
    matches: dict[str, Match] = {}
    found: dict[str, list[str]] = defaultdict(list)
    problems = []
    named_images = {match.images[0] for match in by_name.values() if len(match.images) == 1}
    covering = find_covering_masks(
        {path: source for path, source in masks.items() if len(by_name[path].images) != 1},
        {path: source for path, source in images.items() if path not in named_images},
    )
    covering_masks = {path for paths in covering.values() for path in paths}
    unpaired = [path for path, match in by_name.items() if not match.images and path not in covering_masks]
    suggestion = suggest_join(images, {path: masks[path] for path in unpaired}) if unpaired else ""
    for path, source in masks.items():
        if path in covering_masks:
            continue
        match = by_name[path]
        if len(match.images) == 1:
            matches[path] = match
            found[match.images[0]].append(path)
            continue
        cause = (
            f"fits several images ({listed(match.images)})" if match.images else f"has no image in {place}"
        )
        message = f"{source}: {cause}. Name each mask as its image, or remove it. {suggestion}".rstrip()
        problems.append(DataProblem(stem(path) + " (mask)", "unpaired mask", message, split_of(path)))
    classes = _class_names(matches, masks)
    has_rest = "background" not in map(fold, classes.values())
    samples = []
    for path, source in images.items():
        own = found[path]
        labels: Labels | None = MaskFile(masks[own[0]]) if own else None
        if own and classes:
            labels = ClassMasks(tuple((classes[mask], masks[mask]) for mask in own), has_rest)
        elif len(own) > 1:
            problems.append(DataProblem(path, "several masks", _several(source, own, masks, matches)))
        elif not own and path in covering:
            own = [mask for mask in covering[path] if split_of(mask) == split_of(path)] or covering[path]
            labels = MaskFile(masks[own[0]])
            if len(own) > 1:
                problems.append(DataProblem(path, "several masks", describe_several_masks(source, own)))
        samples.append(Sample(path, source, labels, split_of(path) or (split_of(own[0]) if own else None)))
    return samples, problems


def _several(image: Source, own: list[str], masks: Files, matches: Mapping[str, Match]) -> str:
    mask = own[-1]
    folders, rest = matches[mask][1:]
    pattern = "/".join(["FOLDER", *folders, "**", f"*{rest}*.{mask.rpartition('.')[2]}".replace("**", "*")])
    return (
        f"{image}: has several masks ({listed([masks[path] for path in own])}), which are not one two-valued "
        f"mask per class. Keep one, or give --images and a pattern like --masks {shlex.quote(pattern)}."
    )


def _class_names(matches: Mapping[str, Match], masks: Files) -> dict[str, str]:
    """The class that each mask's folder or name gives, if the set has a two-valued mask per class."""
    by_folder = {
        path: " ".join(without_role(folder) for folder in match.folders if role(folder) not in SPLIT_NAMES)
        for path, match in matches.items()
    }
    by_name = {path: without_role(match.rest) for path, match in matches.items()}
    names = by_folder if len(set(by_folder.values())) > 1 else by_name
    distinct = set(map(fold, names.values()))
    are_serials = len(distinct) == len(names) > 2 and all(re.search(r"\d", name) for name in distinct)
    if len(distinct) < 2 or "" in distinct or are_serials:
        return {}
    spellings: dict[str, str] = {}
    names = _without_counts(names, matches)
    files: dict[str, list[Source]] = defaultdict(list)
    for path, name in names.items():
        names[path] = spellings.setdefault(fold(name), name)
        files[names[path]].append(masks[path])
    return names if all(map(is_binary, files.values())) else {}


def _without_counts(names: dict[str, str], matches: Mapping[str, Match]) -> dict[str, str]:
    """leaf-0 and leaf-1 are two leaves, if each image counts them anew. class-0 and class-1 are classes."""
    counts: dict[tuple[str, str], list[int]] = defaultdict(list)
    words = {}
    for path, name in names.items():
        if not (parts := re.fullmatch(r"(.+?)[-_. ]+(\d+)", name)):
            return names
        words[path] = parts[1]
        counts[matches[path].images[0], parts[1]].append(int(parts[2]))
    first, distinct = min(map(min, counts.values())), set(map(fold, words.values()))
    is_counted = all(sorted(found) == list(range(first, first + len(found))) for found in counts.values())
    return words if is_counted and (len(distinct) > 1 or (first == 0 and distinct != {"class"})) else names


def from_common_folder(samples: Sequence[Sample]) -> list[Sample]:
    """Samples whose paths start at the deepest folder that holds them all."""
    paths = [sample.name.partition("::")[0].replace("\\", "/").split("/") for sample in samples]
    first, last = min(paths, default=[]), max(paths, default=[])
    shared = next((at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first) - 1)
    return [replace(s, name="/".join(parts[shared:])) for s, parts in zip(samples, paths, strict=True)]


def assemble(
    layout: str, samples: Sequence[Sample], problems: Iterable[DataProblem] = (), **fields: object
) -> Dataset:
    """The dataset of samples whose names are still paths. Problems that name those paths follow them."""
    samples = sorted(samples, key=lambda sample: sample.name)
    names = unique_names([sample.name for sample in samples])
    renamed = {sample.name: name for sample, name in zip(samples, names, strict=True)}
    samples = [replace(sample, name=name) for sample, name in zip(samples, names, strict=True)]
    splits = defaultdict(set)
    for sample in samples:
        if sample.split:
            splits[sample.split].add(sample.name)
    return Dataset(
        tuple(samples),
        layout,
        {split: frozenset(members) for split, members in sorted(splits.items())},
        problems=tuple(replace(p, name=renamed.get(p.name or "", p.name)) for p in problems),
        **fields,  # type: ignore[arg-type]
    )

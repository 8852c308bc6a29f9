"""Training and test splits: read from list files, chosen by the user, or drawn as a holdout."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pottics_dask.data.dataset import SPLIT_NAMES, Dataset, Sample, role, words
from pottics_dask.data.names import Finder
from pottics_dask.data.problems import DataProblem
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source, get_zarr_store, is_url
from pottics_dask.io.text import read_lines
from pottics_dask.io.tree import Tree, basename, fold, is_image

FEW_UNITS = 5  # with fewer images or groups, blocks of each are held out instead of whole ones


def split_lists(tree: Tree | None, any_name: bool = False) -> dict[str, Source]:
    """The list files directly in a folder, by split."""
    if tree is None:
        return {}
    paths = {fold(path[:-4]): path for path in tree.files if "/" not in path and fold(path).endswith(".txt")}
    return {name: tree.source(path) for name, path in paths.items() if any_name or role(name) in SPLIT_NAMES}


def with_lists(dataset: Dataset, lists: Mapping[str, Source]) -> Dataset:
    """Add a split for each list file. A sample that is in several lists is marked with the shortest."""
    entries = {split: [(source, line) for line in read_lines(source)] for split, source in lists.items()}
    dataset = with_entries(dataset, entries)
    return replace(dataset, documents=tuple(dict.fromkeys([*dataset.documents, *lists.values()])))


def with_entries(dataset: Dataset, lists: Mapping[str, Sequence[tuple[Source, str]]]) -> Dataset:
    """As `with_lists`, given each split's images, and the file that names each."""
    if not lists:
        return dataset
    by_name = Finder((sample.name, sample.name) for sample in dataset)
    # A file stands for all its scenes, and a plate for all its fields.
    files = {sample.name: get_zarr_store(sample.image.file_name).partition("::")[0] for sample in dataset}
    by_file = Finder((file, name) for name, file in files.items())
    splits, problems = dict(dataset.splits), list(dataset.problems)
    for split, entries in lists.items():
        members = set()
        for source, line in entries:
            entry = _image_of(line)
            named = by_name.find(entry)
            found = named if len(named) == 1 and "/" not in fold(entry) else by_file.find(entry) or named
            if len({files[name] for name in found}) == 1:
                members.update(found)
            else:
                cause = (
                    f"fits {len(found)} images. Add its folder" if found else "is no image here. Remove it"
                )
                problems.append(
                    DataProblem(line, "list entry", f"{source}: {line!r} {cause} or correct it.", split)
                )
        splits[split] = frozenset(members)
    own = {name: split for split in sorted(lists, key=lambda s: -len(splits[s])) for name in splits[split]}
    return replace(
        dataset,
        samples=tuple(replace(sample, split=own.get(sample.name, sample.split)) for sample in dataset),
        splits=splits,
        problems=tuple(problems),
        documents=(*dataset.documents, *dict.fromkeys(s for entries in lists.values() for s, _ in entries)),
    )


def _image_of(line: str) -> str:
    """A line without its quotes, and without the mask that some lists put after the image."""
    pair = line.split()
    return (pair[0] if len(pair) == 2 and all(map(is_image, pair)) else line).strip("\"',; \t")


def choose(dataset: Dataset, split: Any) -> Dataset:
    """The samples of the splits or list files that a user asked for."""
    if split is None:
        return dataset
    asked = [
        part.strip() for word in words(split) for part in ([word] if _is_list(word) else word.split(","))
    ]
    chosen = []
    for word in filter(None, asked):
        known = [name for name in dataset.splits if fold(name) == fold(word)] or dataset.splits_for(
            role(word)
        )
        if not known and role(word) == "trainval":
            known = dataset.splits_for("train", "val")
        if not known and _is_list(word):
            known = [basename(word)]
            dataset = with_lists(dataset, {known[0]: Source.of(word)})
        if not known:
            have = f"It has: {', '.join(dataset.splits)}" if dataset.splits else "It has no splits"
            raise InputError(f"The dataset has no split {word!r}, and no list file has that name. {have}.")
        chosen += known
    part = dataset.select(chosen)
    if not part:
        cause = part.problems[0] if part.problems else "Choose another."
        raise InputError(f"The split {','.join(asked)!r} holds no images. {cause}")
    return part


def _is_list(word: str) -> bool:
    path = Source.of(word).path
    return path.is_file() if path else is_url(word) and "," not in word


def with_groups(dataset: Dataset, pattern: str) -> Dataset:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The groups pattern {pattern!r} is no regular expression: {error}.") from None
    matches = [expression.search(sample.name) for sample in dataset]
    if dataset and not any(matches):
        raise InputError(f"The groups pattern {pattern!r} fits no name. Names look like {dataset[0].name!r}.")
    samples = (
        replace(sample, group=match[min(1, expression.groups)]) if match else sample
        for sample, match in zip(dataset, matches, strict=True)
    )
    return replace(dataset, samples=tuple(samples))


class NoHoldoutError(InputError):
    """No group of images can be held out of training."""


def holdout(
    samples: Iterable[Sample],
    fraction: float,
    digests: Mapping[str, str] | None = None,
    classes: Mapping[str, Collection[int]] | None = None,
) -> tuple[list[Sample], list[Sample]]:
    """Training and held-out samples. Groups and identical images (by `digests`) stay on one side.

    A sample's side depends on a hash of its group, pixels or name, so adding images does not move the others.
    It may still move to keep a side from being empty, or when a copy of an image links two groups.
    `classes` maps sample names to class indices: the last group that contains a class is never held out.
    Only images with masks are held out. Those with boxes or tags train, unless their group is held out.
    """
    if not 0 < fraction < 1:
        raise InputError(f"The holdout fraction is {fraction}. Give one between 0 and 1, such as 0.2.")
    samples = list(samples)
    pairs = list(zip(samples, map(_draw, units(samples, digests)), strict=True))
    draws = sorted({draw for sample, draw in pairs if not sample.is_weak})
    if len(draws) < 2:
        raise NoHoldoutError(
            "Nothing can be held out of one image or group, and near-duplicates form one group. "
            "Add other images, or use no holdout."
        )
    unit_classes: dict[float, set[int]] = defaultdict(set)
    for sample, draw in pairs:
        unit_classes[draw].update((classes or {}).get(sample.name, ()))
    unit_counts = Counter(index for indices in unit_classes.values() for index in indices)
    held_out: set[float] = set()
    for draw in draws:
        if (held_out and draw >= fraction) or len(held_out) == len(draws) - 1:
            break
        if all(unit_counts[index] > 1 for index in unit_classes[draw]):
            unit_counts.subtract(unit_classes[draw])
            held_out.add(draw)
    if not held_out:
        raise NoHoldoutError(
            "Nothing can be held out: each image or group contains a class that no other contains. "
            "Add other images, or use no holdout."
        )
    return [s for s, d in pairs if d not in held_out], [
        s for s, d in pairs if d in held_out and not s.is_weak
    ]


def _draw(key: str) -> float:
    return int(hashlib.sha256(key.encode(errors="replace")).hexdigest()[:12], 16) / 16**12


def units(samples: Iterable[Sample], digests: Mapping[str, str] | None = None) -> list[str]:
    """A key per sample, shared by all that must stay together: by group, by identical pixels, or by both."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = parents.get(parent, parent)
            key = parents[key]
        return key

    keys = []
    for sample in samples:
        keys.append(f"image {(digests or {}).get(sample.name) or sample.name}")
        if sample.group is not None:
            first, second = sorted([root(f"group {sample.group}"), root(keys[-1])])
            parents[second] = first
    return [root(key) for key in keys]

"""Look for images and their masks in a folder of unknown layout, to propose the command that opens it."""

import glob
import posixpath
import re
import shlex
from collections import Counter, defaultdict

from pottics_dask.data.labels.class_masks import is_binary
from pottics_dask.data.labels.masks import peek_labels
from pottics_dask.data.layouts.matching import Matcher
from pottics_dask.io.source import Source, redact
from pottics_dask.io.suffixes import get_image_suffix
from pottics_dask.io.text import starts_like
from pottics_dask.io.tree import Tree, is_image, join, stem

_MOST_FOLDERS, _MOST_ENDINGS, _MOST_SHOWN = 60, 6, 8
_LAST_WORD = re.compile(r"([-_. ][^\W\d_][^-_.]*)?$")


def looks_like_mask(source: Source) -> bool:
    """Whether the file has flat regions of few values, and is not one of our own predictions."""
    return peek_labels(source) is not None and not starts_like(source, r"(?s)^PNG.{,40}tEXtpottics")


def contents(tree: Tree) -> str:
    """The kinds of file in each folder, a line each."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for path in tree.files:
        folder, _, name = path.rpartition("/")
        kinds[folder][get_image_suffix(name) or posixpath.splitext(name)[1].lower() or "other"] += 1
    lines = [
        f"  {folder or '.'}/: " + ", ".join(f"{count} {kind}" for kind, count in counts.most_common(4))
        for folder, counts in sorted(kinds.items())[:_MOST_SHOWN]
    ]
    if len(kinds) > _MOST_SHOWN:
        lines.append(f"  ... and {len(kinds) - _MOST_SHOWN} more folders")
    return "\n".join(lines) or "  nothing"


def commands(tree: Tree) -> str:
    """A command for each likely pair of images and masks, a line each; or else its general form."""
    photos, masks = _groups(tree)
    matchers = {pattern: Matcher(map(posixpath.basename, paths)) for pattern, paths in photos.items()}
    alike: dict[tuple[object, ...], list[tuple[list[str], list[str]]]] = defaultdict(list)
    for pattern, paths in masks.items():
        own = pattern.split("/")
        names = list(map(posixpath.basename, paths[:20]))
        votes = +Counter(
            {other: sum(bool(m.match(n).images) for n in names) for other, m in matchers.items()}
        )
        if votes:
            best = max(votes, key=lambda other: (_likeness(own, other.split("/")), votes[other])).split("/")
            difference = frozenset(best) - set(own), frozenset(own) - set(best), len(best), len(own)
            alike[difference].append((best, own))
    lines = [
        [
            "--images",
            _merged(tree, [pair[0] for pair in pairs]),
            "--masks",
            _merged(tree, [p[1] for p in pairs]),
        ]
        for pairs in alike.values()
    ]
    lines = lines[:_MOST_SHOWN] or [["--images", "FOLDER", "--masks", "FOLDER"]]
    return "\n".join(f"  pottics check {shlex.join(line)}" for line in lines)


def _likeness(mask: list[str], image: list[str]) -> int:
    return sum(any(part.startswith(other) for part in mask) for other in image)


def _groups(tree: Tree) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The photos and the masks, by a pattern that takes them: a folder, or its files of one ending."""
    folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in tree.files:
        folder, _, name = path.rpartition("/")
        if (is_image(name) or name.endswith(".npy")) and (match := _LAST_WORD.search(stem(name))):
            folders[folder][name[match.start() :]].append(path)
    groups: tuple[dict[str, list[str]], dict[str, list[str]]] = {}, {}
    for folder, endings in list(folders.items())[:_MOST_FOLDERS]:
        if len(endings) > _MOST_ENDINGS:
            endings = {"": [path for paths in endings.values() for path in paths]}
        firsts = [tree.source(paths[0]) for paths in endings.values()]
        are_masks = list(map(looks_like_mask, firsts))
        if len(endings) == 1 or not any(are_masks) or (all(are_masks) and is_binary(firsts)):
            groups[are_masks[0]][folder] = [path for paths in endings.values() for path in paths]
            continue
        for (ending, paths), is_mask in zip(endings.items(), are_masks, strict=True):
            groups[is_mask][f"{folder}/*{glob.escape(ending)}".lstrip("/")] = paths
    return groups


def _merged(tree: Tree, patterns: list[list[str]]) -> str:
    """One pattern for several of the same depth."""
    parts = [column[0] if len(set(column)) == 1 else "*" for column in zip(*patterns, strict=True)]
    return redact(join(tree.location, "/".join(parts)))

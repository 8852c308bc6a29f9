"""The patterns of `--join`, which group the files of one image by their paths."""

import itertools
import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.io.source import JoinedFiles, Source
from pottics_dask.io.tree import fold, stem

NO_JOIN = "none"
SEPARATORS = "-_. "

_AXES = {"channel": "C", "band": "C", "c": "C", "z": "Z", "t": "T", "time": "T", "any": ""}
_TOKEN = re.compile(r"([A-Za-z]*)\{(\w*)\}|\*|.", re.DOTALL)
_LABEL_WORD = re.compile(r"(?i)(?<![^-_. ])(masks?|labels?|gt|seg|segmentations?|annotations?)(?![^-_. ])")
_REMOVED = "\0"  # stands for a placeholder's text in a path
_REMOVED_WITH_SEPARATOR = re.compile(r"[-_. ]+\0+|^\0+[-_. ]*|\0")
_ROLE_DIRECTORY = re.compile(r"(?i)(images?|imgs?|photos|masks?|labels?|annotations|gt|)")


class ImageFile(NamedTuple):
    """An image with the path under which it is listed. `path` need not exist on disk."""

    path: str
    source: Source


class _PatternMatch(NamedTuple):
    template: str  # the file's location, with `_REMOVED` for each placeholder
    values: dict[str, str]  # by axis


@dataclass(frozen=True)
class JoinPattern:
    """A pattern such as ``*_w{channel}.tif``, matched against the end of a path in any letter case.

    `channel_names` restricts the channels that match, if it is not empty.
    """

    text: str
    channel_names: Collection[str] = ()

    def __post_init__(self) -> None:
        names = re.findall(r"\{(\w*)\}", self.text)
        if not set(names) <= _AXES.keys() or not self.axes:
            raise InputError(
                f"--join {self.text!r} is invalid: expected a file name with {{channel}}, {{band}}, {{z}} or "
                f"{{t}} for the text in which an image's files differ, as in '*_w{{channel}}.tif', "
                f"or {NO_JOIN!r}."
            )

    @cached_property
    def axes(self) -> set[str]:
        return {_AXES.get(name, "") for name in re.findall(r"\{(\w*)\}", self.text)} - {""}

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        """Each placeholder, with the letters before it, is a group. Its name starts with the axis."""
        text, parts = self.text.replace("\\", "/").removeprefix("./").lstrip("/"), []
        for index, token in enumerate(_TOKEN.finditer(text)):
            if token[2] is None:
                parts.append("[^/]*" if token[0] == "*" else re.escape(token[0]))
                continue
            axis, previous = _AXES[token[2]], text[token.start() - 1 : token.start()]
            if any(part.startswith(f"(?P<{axis}_") for part in parts) and axis:
                value = f"(?P={axis})"
            elif axis == "C":  # a name does not span the separator that precedes it
                value = f"(?P<C>[^/{re.escape(previous) if previous in SEPARATORS else ''}]+?)"
            else:
                value = rf"(?<!\d)(?P<{axis}>\d+(?:[-T:]\d+)*)" if axis else "[^/]*"
            parts.append(f"(?P<{axis}_{index}>{token[1]}{value})")
        return re.compile(f"(?:^|/){''.join(parts)}$", re.IGNORECASE)

    def match(self, source: Source) -> _PatternMatch | None:
        location = source.file_name.partition("::")[0].replace("\\", "/")
        if isinstance(source, JoinedFiles) or not (match := self._expression.search(location)):
            return None
        groups = [name for name in match.groupdict() if "_" in name]
        values = {axis: match[axis] for axis in self.axes}
        if "C" in values:
            values["C"] = next(match[name] for name in groups if name.startswith("C_"))
            is_excluded = self.channel_names and fold(values["C"]) not in self.channel_names
            if is_excluded or _LABEL_WORD.search(values["C"]):
                return None
        for name in reversed(groups):
            location = location[: match.start(name)] + _REMOVED + location[match.end(name) :]
        return _PatternMatch(location, values)


def parse_patterns(texts: Iterable[str]) -> tuple[JoinPattern, ...]:
    return tuple(JoinPattern(text) for text in texts if text != NO_JOIN)


def join_files(files: Sequence[ImageFile], pattern: JoinPattern) -> dict[int, ImageFile]:
    """Replace the files of each image by one `JoinedFiles`.

    Parameters
    ----------
    files : sequence of ImageFile
    pattern : JoinPattern

    Returns
    -------
    dict of int to ImageFile
        By the index of each image's first file. Files that `pattern` does not group are unchanged.
    """
    groups: dict[tuple[str, ...], dict[int, dict[str, str]]] = defaultdict(dict)
    for index, file in enumerate(files):
        if match := pattern.match(file.source):
            archive = file.source.file_name.partition("::")[2]
            groups[match.template, file.source.image_name or "", archive][index] = match.values
    expected_channels = _find_expected_channels(groups)
    result = dict(enumerate(files))
    for (template, *_), members in groups.items():
        channels = expected_channels.get(_get_scope(template), set())
        positions = list(members.values())
        if len(members) == 1 and positions[0].get("C") not in channels:
            continue
        parts = [result.pop(index) for index in members]
        source = _build_source([part.source for part in parts], positions, channels, pattern)
        result[min(members)] = ImageFile(_get_joined_path(parts[0], template), source)
    return dict(sorted(result.items()))


def _get_scope(template: str) -> str:
    """Return the directory whose images are expected to have the same channels."""
    return posixpath.dirname(template)


def _find_expected_channels(groups: dict[tuple[str, ...], dict[int, dict[str, str]]]) -> dict[str, set[str]]:
    """Return, for each directory, the channels that at least half of its multi-channel images have."""
    channel_sets = defaultdict(list)
    for (template, *_), members in groups.items():
        if len(channels := {values.get("C", "") for values in members.values()}) > 1:
            channel_sets[_get_scope(template)].append(channels)
    return {
        scope: {name for name, count in Counter(itertools.chain(*sets)).items() if 2 * count >= len(sets)}
        for scope, sets in channel_sets.items()
    }


def _get_sort_key(value: str) -> list[tuple[str, int]]:
    """Sort numbers by value, so that B2 < B8 < B8A < B11."""
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", value.casefold())]


def _build_source(
    parts: list[Source], positions: list[dict[str, str]], expected_channels: set[str], pattern: JoinPattern
) -> JoinedFiles:
    keys = [tuple(position.get(axis, "") for axis in "TZC") for position in positions]
    times, slices, channels = (set(column) for column in zip(*keys, strict=True))
    grid = [sorted(values, key=_get_sort_key) for values in (times, slices, channels | expected_channels)]
    parts_by_key = dict(zip(keys, parts, strict=True))
    ordered = [
        parts_by_key[key] for key in sorted(parts_by_key, key=lambda key: list(map(_get_sort_key, key)))
    ]
    missing = (key for key in itertools.product(*grid) if key not in parts_by_key)
    problem = ""
    if len(parts_by_key) < len(parts):
        repeated_key = Counter(keys).most_common(1)[0][0]
        repeated = [part for part, key in zip(parts, keys, strict=True) if key == repeated_key]
        problem = f"has several files for {_describe(repeated_key)} ({listed(repeated, 3)}). Keep one."
    elif missing_key := next(missing, None) or _find_missing_slice(grid[1]):
        problem = (
            f"has no file for {_describe(missing_key)}. Add that file, or correct --join {pattern.text!r}."
        )
    return JoinedFiles(
        ordered[0].location,
        parts=tuple(ordered),
        time_count=len(times),
        slice_count=len(slices),
        channel_names=tuple(filter(None, grid[2])),
        pattern=pattern.text,
        missing_part=problem,
    )


def _find_missing_slice(slices: list[str]) -> tuple[str, ...] | None:
    """Slice numbers must have a constant step. Time points need not."""
    numbers = [int(value) for value in slices if value.isdecimal()]
    pairs = list(itertools.pairwise(numbers))
    step = math.gcd(*(second - first for first, second in pairs))
    return next((("", str(first + step), "") for first, second in pairs if second - first > step), None)


def _describe(key: tuple[str, ...]) -> str:
    return ", ".join(
        f"{axis} {value}" for axis, value in zip(("t", "z", "channel"), key, strict=True) if value
    )


def _get_joined_path(first: ImageFile, template: str) -> str:
    """Return the path of `first` without the placeholders' text."""
    *directories, name = template.split("/")
    *real_directories, real_name = first.source.file_name.partition("::")[0].replace("\\", "/").split("/")
    renamed = {
        real: _REMOVED_WITH_SEPARATOR.sub("", directory)
        for real, directory in zip(real_directories, directories, strict=True)
    }
    parts = first.path.split("/")[:-1]
    directory = "/".join(renamed.get(part, part) for part in parts if renamed.get(part, part) or not part)
    name_stem = _REMOVED_WITH_SEPARATOR.sub("", stem(name))
    name_stem = "_".join(filter(None, (name_stem, first.source.image_name)))
    suffix = real_name[len(stem(real_name)) :]
    if name_stem:
        return posixpath.join(directory, name_stem + suffix)
    return name_after_directory(directory, renamed[real_directories[-1]], suffix)


def name_after_directory(directory: str, real_directory_name: str, suffix: str) -> str:
    """Return the path of an image that consists of a whole directory, such as stack1.tif for stack1/.

    `directory` is relative, and empty for the root of a listing. An image stays inside images/ or masks/.
    """
    if _ROLE_DIRECTORY.fullmatch(posixpath.basename(directory) or real_directory_name):
        return posixpath.join(directory, "image" + suffix)
    return (directory or real_directory_name) + suffix

"""Infers the pattern of `--join` from file names, to propose it or to apply it where it is certain."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from pottics_dask.data.file_headers import FileHeaders
from pottics_dask.data.join_patterns import NO_JOIN, SEPARATORS, ImageFile, JoinPattern, join_files
from pottics_dask.errors import InputError
from pottics_dask.io.source import JoinedFiles, Source
from pottics_dask.io.suffixes import PHOTO_SUFFIXES
from pottics_dask.io.tree import fold, stem

# The placeholder for the number after each prefix, as in w1, B04 or z012.
_PREFIXES = {
    **dict.fromkeys(("b", "band"), "band"),
    **dict.fromkeys(("w", "ch", "chan", "channel", "c"), "channel"),
    **dict.fromkeys(("z", "slice", "plane", "section"), "z"),
    **dict.fromkeys(("t", "time", "frame"), "t"),
}
_BAND_WORD = re.compile(r"(?i)coastal|blue|green|red|rededge\d?|nir\d*|swir\d*|tirs?\d?|pan|[vh]{2}")
_CHANNEL_WORD = re.compile(r"(?i)dapi|hoechst|[gryc]fp|fitc|tritc|cy\d|mcherry|brightfield|dic")
_WELL_OR_CASE = re.compile(r"(?i)^([bc]\d\d(?=\D)|c\d+$)")  # B01_s1 is a well, and c1 alone a case
_NUMBERED = re.compile(r"([A-Za-z]*)(\d+)")
_WORD = re.compile(r"[^-_. ]+")
_DATE = re.compile(r"(?<!\d)(19[789]|20[0-4])\d([01]\d|[0-3]\d\d|[01]\d[0-3]\d)?(?!\d)")
_MAX_SAMPLED_FILES, _MAX_PATTERNS, _MAX_PROBED_IMAGES = 24, 24, 3
_RUN_COUNT, _RUN_LENGTH = 4, 32


def format_option(pattern: str) -> str:
    return f"--join {shlex.quote(pattern)}"


def _replace_span(name: str, spans: Sequence[tuple[int, int, str]]) -> str:
    """Return a pattern for the stem `name`: each span has its placeholder, and other text is a wildcard."""
    pattern, position = "", 0
    for start, stop, placeholder in [*spans, (len(name), len(name), "")]:
        between = name[position:start]
        head = re.match(r"[-_. ]|[A-Za-z]*", between) if position else None
        tail = between[-1:] if placeholder and between[-1:] in SEPARATORS else ""
        literal = head[0] if head else ""
        pattern += literal + "*" + tail if len(between) > len(literal + tail) else between
        pattern, position = pattern + placeholder, stop
    return pattern


def _infer_marked_patterns(directory: str, name: str) -> Iterator[str]:
    """Yield the patterns, without a suffix, that a prefix such as w1 or a word such as nir indicates."""
    spans = {
        placeholder.replace("band", "channel"): (*match.span(), f"{match[1]}{{{placeholder}}}")
        for match in _NUMBERED.finditer(name)
        if (placeholder := _PREFIXES.get(match[1].lower())) and not _WELL_OR_CASE.match(name, match.start())
    }
    for word in _WORD.finditer(name):
        if _BAND_WORD.fullmatch(word[0]) or _CHANNEL_WORD.fullmatch(word[0]):
            spans["channel"] = *word.span(), "{band}" if _BAND_WORD.fullmatch(word[0]) else "{channel}"
    yield from (_replace_span(name, [spans[axis]]) for axis in ("channel", "z") if axis in spans)
    for axes in (("channel", "z"), ("channel", "z", "t"), ("t",)):
        if selected := sorted(spans[axis] for axis in axes if axis in spans):
            yield _replace_span(name, selected)
    if _BAND_WORD.fullmatch(directory) or _CHANNEL_WORD.fullmatch(directory):
        yield "{band}/*" if _BAND_WORD.fullmatch(directory) else "{channel}/*"


def _infer_unmarked_patterns(name: str, placeholder: str) -> Iterator[str]:
    """Yield the patterns, without a suffix, in which the last number or word, or the whole name, varies."""
    if numbers := list(_NUMBERED.finditer(name)):
        yield _replace_span(name, [(*numbers[-1].span(), f"{numbers[-1][1]}{{{placeholder}}}")])
    if placeholder != "z" and (words := list(_WORD.finditer(name))):
        yield _replace_span(name, [(*words[-1].span(), f"{{{placeholder}}}")])
        yield f"{{{placeholder}}}"


def infer_patterns(files: Sequence[ImageFile], unmarked: str = "") -> list[JoinPattern]:
    """Return candidate patterns for a sample of `files`. No file is read.

    Parameters
    ----------
    files : sequence of ImageFile
    unmarked : {"", "band", "channel", "z"}
        The placeholder for names that do not indicate an axis. If empty, only the other names count.
    """
    texts = []
    for _, source in files[:: 1 + len(files) // _MAX_SAMPLED_FILES]:
        *_, directory, file_name = ["", *source.file_name.partition("::")[0].replace("\\", "/").split("/")]
        name = stem(file_name)
        if isinstance(source.location, str) and not isinstance(source, JoinedFiles) and "{" not in file_name:
            stems = (
                _infer_unmarked_patterns(name, unmarked)
                if unmarked
                else _infer_marked_patterns(directory, name)
            )
            texts += [pattern + file_name[len(name) :] for pattern in stems]
    return [JoinPattern(text) for text in list(dict.fromkeys(texts))[:_MAX_PATTERNS]]


def find_joined(files: Sequence[ImageFile], pattern: JoinPattern) -> list[JoinedFiles]:
    """Return the images of several files that `pattern` would make."""
    sources = (image.source for image in join_files(files, pattern).values())
    return [
        s for s in sources if isinstance(s, JoinedFiles) and s.pattern == pattern.text and len(s.parts) > 1
    ]


def find_channel_pattern(
    files: Sequence[ImageFile], channel_names: Sequence[str], headers: FileHeaders
) -> Iterator[JoinPattern]:
    """Yield the pattern that joins files of one channel that are named after all `channel_names`, if any."""
    names = frozenset(map(fold, channel_names))
    first_name = fold(channel_names[0])
    examples = [file for file in files if first_name in fold("/".join(file.source.file_name.split("/")[-2:]))]
    for candidate in (*infer_patterns(examples), *infer_patterns(examples, "channel")):
        pattern = JoinPattern(candidate.text, names)
        complete = (image for image in find_joined(files, pattern) if len(image.channel_names) == len(names))
        if (
            pattern.axes == {"C"}
            and (image := next(complete, None))
            and headers.has_one_channel(image.parts[0])
        ):
            yield pattern
            return


def _sample_neighbours(files: Sequence[ImageFile]) -> Sequence[ImageFile]:
    """Return a bounded sample of sorted `files`. It has runs, since an image's files are usually adjacent."""
    if len(files) <= 2 * _RUN_COUNT * _RUN_LENGTH:
        return files
    run_interval, first_name = len(files) // _RUN_COUNT, posixpath.basename(files[0].path)
    return [
        file
        for index, file in enumerate(files)
        if index % run_interval < _RUN_LENGTH or file.path.endswith(f"/{first_name}")
    ]


def suggest_by_names(files: Sequence[ImageFile], axes: str = "CZ") -> str:
    """Return a sentence that proposes `--join` if the names indicate any of `axes`, or else ""."""
    files = _sample_neighbours(files)
    for pattern in infer_patterns(files):
        if pattern.axes <= set(axes) and (images := find_joined(files, pattern)):
            first, second = images[0].parts[:2]
            return f"If {first} and {second} are parts of one image, pass {format_option(pattern.text)}."
    return ""


def refuse_band_files(
    files: Sequence[ImageFile],
    headers: FileHeaders,
    share_labels: Callable[[Source, Source], bool] | None = None,
) -> None:
    """Raise an InputError that proposes `--join` if files of one band each cover the same ground.

    Files that differ in a date are a time series. Where the names do not indicate bands, the files must
    `share_labels`, or without that function differ in their data types. Only a few headers are read.
    """
    files = [file for file in files if not file.source.file_name.lower().endswith(PHOTO_SUFFIXES)]
    files = _sample_neighbours(files)
    marked = [pattern for pattern in infer_patterns(files) if pattern.axes == {"C"}]
    for pattern in (*marked, *infer_patterns(files, "band")):
        for image in find_joined(files, pattern)[:_MAX_PROBED_IMAGES]:
            first, last = image.parts[0], image.parts[-1]
            if share_labels and not share_labels(first, last):
                continue
            if pattern not in marked and all(map(_DATE.search, image.channel_names)):
                continue
            if not (grid := headers.get_band_grid(first)):
                break
            others = filter(None, map(headers.get_band_grid, (image.parts[1], last)))
            is_indicated = share_labels is not None or pattern in marked
            if any(other.origin == grid.origin and (is_indicated or other != grid) for other in others):
                raise InputError(
                    f"{first} and {image.parts[1]} have one band each and cover the same ground. Are "
                    f"{', '.join(image.channel_names[:12])} the bands of one image? Then pass "
                    f"{format_option(pattern.text)}. If each file is an image of its own, pass "
                    f"--join {NO_JOIN}. In Python and in a job file, the option is `join`."
                )

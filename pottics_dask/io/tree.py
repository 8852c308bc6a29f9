"""One recursive listing of a folder, in which every layout is then looked up."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pottics_dask.errors import InputError, is_ours
from pottics_dask.io.source import Source, find, is_url, is_zarr, redact
from pottics_dask.io.suffixes import IMAGE_SUFFIXES, get_image_suffix

T = TypeVar("T")

MAX_LINKS = 100  # paths that lead to one folder


def fold(text: str) -> str:
    """A name as Windows and macOS compare it: whatever its case, slashes and form of accents."""
    return unicodedata.normalize("NFC", text).casefold().replace("\\", "/")


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def stem(path: str) -> str:
    """A path without its image extension, such as .nii.gz or .ome.tif. Other dots belong to the name."""
    if not (is_image(path) or path.endswith(".npy")):
        return path
    name = path[: -len(get_image_suffix(path))] if path[-3:].lower() == ".gz" else path.rpartition(".")[0]
    return name[:-4] if name.lower().endswith(".ome") else name


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _walk(root: str) -> tuple[list[str], dict[str, str]]:
    """The files below a folder, and a message for each subfolder that could not be listed.

    Links are followed, since datasets are often assembled from them, unless they go round in a circle.
    """
    files: list[str] = []
    unreadable: dict[str, str] = {}
    subfolders: dict[Path, list[Path]] = {}  # by real paths, of the folders listed so far
    visits: Counter[Path] = Counter()
    queue: deque[tuple[str, Path, Path | None]] = deque([("", Path(root).resolve(), None)])
    while queue:
        path, folder, linked_from = queue.popleft()
        if linked_from and (folder in linked_from.parents or _leads_to(subfolders, folder, linked_from)):
            continue
        visits[folder] += 1
        if visits[folder] > MAX_LINKS:
            raise InputError(
                f"{root}: its links lead to {folder} in over {MAX_LINKS} ways. Remove some of the links."
            )
        try:
            with os.scandir(folder) as listing:
                entries = [e for e in listing if not _is_litter(e.name) and e.name != "lost+found"]
        except OSError as error:
            if not path:
                raise
            unreadable[path] = f"{Path(root, path)}: cannot be listed ({error.strerror}). Check your access."
            continue
        subfolders[folder] = []
        for entry in sorted(entries, key=lambda entry: entry.name):
            inside = posixpath.join(path, entry.name)
            if not _is_folder(entry) or is_zarr(entry.name):
                files.append(inside)
                continue
            subfolders[folder].append(real := Path(entry).resolve())
            if entry.is_symlink():  # links wait, so that every folder is first listed under its own path
                queue.append((inside, real, folder))
            else:
                queue.appendleft((inside, real, None))
    return files, unreadable


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a broken link, which fails only if someone opens it
        return False


def _leads_to(subfolders: Mapping[Path, list[Path]], start: Path, goal: Path) -> bool:
    seen, waiting = {start}, [start]
    while waiting and goal not in seen:
        new = set(subfolders.get(waiting.pop(), ())) - seen
        seen |= new
        waiting += new
    return goal in seen


def _find(url: str) -> list[str]:
    paths = {re.sub(r"(?is)(\.zarr)/.*", r"\1", path) for path in find(url)}
    return [path for path in paths if not any(map(_is_litter, path.split("/")))]


def join(location: str, path: str) -> str:
    """`path` as seen from the folder `location`, which may be a chained URL such as zip://a::b.zip."""
    if is_url(path):
        return path
    if not is_url(location):
        return os.path.normpath(os.path.join(location, path))  # noqa: PTH118
    inner, chain, outer = location.partition("::")
    protocol, _, folder = inner.partition("://")
    joined = posixpath.normpath(posixpath.join(folder, path))
    return f"{protocol}://{'' if joined == '.' else joined}{chain}{outer}"


def basename(location: str) -> str:
    return redact(location).partition("::")[0].replace(os.sep, "/").rstrip("/").rpartition("/")[2]


@dataclass(frozen=True)
class Tree:
    """The files below `location`, as sorted relative posix paths. A Zarr folder counts as one file.

    `unreadable` has a message for each subfolder that could not be listed, by its path.
    `sources` is None until `ImageResolver` has replaced files by images. It then has the source of each
    path that is not simply a file, such as a scene of a file or the joined files of an image.
    """

    location: str
    files: tuple[str, ...]
    unreadable: Mapping[str, str] = field(default_factory=dict, compare=False)
    sources: Mapping[str, Source] | None = field(default=None, compare=False)

    @classmethod
    def scan(cls, location: str) -> "Tree":
        try:
            files, unreadable = (_find(location), {}) if is_url(location) else _walk(location)
            return cls(location, tuple(sorted(files)), unreadable)
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{redact(location)}: no such folder or file. Check the path.") from None
        except Exception as error:  # each file system has errors of its own
            if is_ours(error):
                raise
            raise InputError(
                redact(f"{location} cannot be listed ({error} ). Give a folder that you can read.")
            ) from None

    def __str__(self) -> str:
        return redact(self.location)

    @cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {fold(path): path for path in self.files}

    @cached_property
    def folders(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.files if "/" in path})

    @cached_property
    def images(self) -> list[str]:
        """The image files. A NumPy file is one, unless it is a copy beside an image or is Cellpose's."""
        images = [path for path in self.files if is_image(path)]
        if not (arrays := [path for path in self.files if path.endswith(".npy") and path[-8:] != "_seg.npy"]):
            return images
        stems = set(map(stem, images))
        return sorted([*images, *(path for path in arrays if stem(path) not in stems)])

    def source(self, path: str) -> Source:
        return (self.sources or {}).get(path) or Source(join(self.location, path))

    def select(self, paths: Iterable[str]) -> "Tree":
        """Return the same directory with only `paths`."""
        return replace(self, files=tuple(paths))

    def find(self, *paths: str) -> str | None:
        """The real spelling of the first of `paths` that exists."""
        found = (path if path in self._exact else self._folded.get(fold(path)) for path in paths)
        return next(filter(None, found), None)

    def folder(self, *names: str) -> "Tree | None":
        """The first of these subfolders that exists, in any letter case."""
        spelling = {fold(name): name for name in self.folders} | {name: name for name in self.folders}
        for name in names:
            if real := spelling.get(name) or spelling.get(fold(name)):
                prefix = real + "/"
                inside = (path.removeprefix(prefix) for path in self.files if path.startswith(prefix))
                sources = self.sources and _strip_prefix(self.sources, prefix)
                return Tree(
                    join(self.location, real), tuple(inside), _strip_prefix(self.unreadable, prefix), sources
                )
        return None


def _strip_prefix(by_path: Mapping[str, T], prefix: str) -> dict[str, T]:
    return {path.removeprefix(prefix): value for path, value in by_path.items() if path.startswith(prefix)}

"""The files beside a raster that GDAL reads with it, such as world files, overviews and masks."""

import contextlib
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from pottics_dask.errors import InputError
from pottics_dask.io import listing
from pottics_dask.io.files import remote
from pottics_dask.io.source import JoinedFiles, Source, is_url
from pottics_dask.io.suffixes import PHOTO_SUFFIXES
from pottics_dask.io.vrt import is_vrt, parse_vrt

RAW_SUFFIXES = (".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".envi", "")  # of ENVI's data files
_TIFF_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff")
_OTHER_SUFFIXES = (".jp2", ".j2k", ".vrt", ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
_MIN_LISTED_COUNT = 9  # images of one directory, from which one listing is cheaper than a query for each


def find_sidecars(source: Source) -> dict[str, Source]:
    """Return the sidecars of a raster, by the lower-case text that follows its stem, such as ".tif.ovr".

    A photo at a URL is read with a single request, so its sidecars are only those among `source.companions`.
    """
    location = str(source.location)
    candidates = _list_candidates(location)
    if not is_url(location):
        existing = set(filter(os.path.isfile, candidates))
    elif location.partition("::")[0].lower().endswith(PHOTO_SUFFIXES):
        existing = {str(companion.location) for companion in source.companions}
    else:
        existing = _find_existing_urls(list(candidates))
    return _select_sidecars(candidates, existing)


def attach_sidecars(sources: Iterable[Source]) -> list[Source]:
    """Add each source's sidecars to its `companions`, and for a VRT its sources and their sidecars.

    Digests and the checks for stale outputs then cover those files. A directory is listed at most once.
    """
    sources = list(sources)
    finder = _CompanionFinder(sources)
    return [finder.attach_companions(source) for source in sources]


class _CompanionFinder:
    def __init__(self, sources: list[Source]) -> None:
        locations = (file.location for source in sources for file in source.files)
        self._counts = Counter(posixpath.dirname(path) for path in locations if isinstance(path, str))
        self._list_directory = cache(listing.children)
        self._has_only_images = cache(self._check_only_images)

    def _check_only_images(self, directory: str) -> bool:
        """Return whether a directory of many images has no sidecar or VRT, so that none need be looked up."""
        if self._counts[directory] < _MIN_LISTED_COUNT or directory.startswith(("http:", "https:", "zip:")):
            return False
        with contextlib.suppress(OSError):
            names = self._list_directory(directory)
            return bool(names) and all(
                name.lower().endswith((*PHOTO_SUFFIXES, *_TIFF_SUFFIXES)) for name in names
            )
        return False

    def attach_companions(self, source: Source) -> Source:
        if isinstance(source, JoinedFiles):
            return replace(source, parts=tuple(map(self.attach_companions, source.parts)))
        if not isinstance(source.location, str) or self._has_only_images(posixpath.dirname(source.location)):
            return source
        files = dict.fromkeys([Source(source.location), *source.companions])
        self._collect_companions(Source(source.location), files)
        return replace(source, companions=tuple(files)[1:]) if len(files) > 1 else source

    def _collect_companions(self, file: Source, files: dict[Source, None]) -> None:
        files.update(dict.fromkeys(self._find_file_sidecars(file).values()))
        if not is_vrt(file):
            return
        with contextlib.suppress(InputError):  # the reader reports it, as this image's failure
            members = list(dict.fromkeys(reference.source for reference in parse_vrt(file)[1]))
            self._counts.update(posixpath.dirname(member.location) for member in members)
            for member in members:
                if member not in files:
                    files[member] = None
                    self._collect_companions(member, files)

    def _find_file_sidecars(self, file: Source) -> dict[str, Source]:
        location = str(file.location)
        directory, candidates = posixpath.dirname(location), _list_candidates(location)
        is_http = location.startswith(("http:", "https:"))
        if candidates and self._counts[directory] >= _MIN_LISTED_COUNT and not (is_http or "::" in location):
            with contextlib.suppress(OSError):  # permission to read does not imply permission to list
                names = self._list_directory(directory)
                existing = {path for path in candidates if path[len(directory) + 1 :] in names}
                return _select_sidecars(candidates, existing)
        if is_url(location) and not is_http:
            return _select_sidecars(candidates, _find_existing_urls(list(candidates)))
        return find_sidecars(file)


def _list_candidates(location: str) -> dict[str, str]:
    """Map each location where a sidecar may be to its key in `find_sidecars`."""
    path, separator, outer = location.partition("::") if is_url(location) else (location, "", "")
    if re.match(r"https?://[^?]*\?", path):  # a signed query is valid for one file only
        return {}
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    return {f"{stem}{ending}{separator}{outer}": ending.lower() for ending in _list_sidecar_endings(suffix)}


@cache
def _list_sidecar_endings(suffix: str) -> tuple[str, ...]:
    lower_suffix = suffix.lower()
    if lower_suffix not in (*_TIFF_SUFFIXES, *_OTHER_SUFFIXES, *RAW_SUFFIXES):
        return ()
    appended, replacing = [".aux.xml", ".msk"], [".wld", ".prj"]
    if suffix:
        replacing += [f"{lower_suffix[:2]}{lower_suffix[-1]}w", f"{lower_suffix}w"]
    if lower_suffix not in PHOTO_SUFFIXES:
        appended += [".ovr", ".msk.ovr"]
    if lower_suffix in _TIFF_SUFFIXES:
        replacing += [".tab", ".rpb", "_rpc.txt"]
    if lower_suffix in RAW_SUFFIXES:
        appended += [".hdr"]
        replacing += [".hdr", ".ige", ".rrd", ".rde"]
    prefixed = [(suffix, ending) for ending in appended] + [("", ending) for ending in replacing]
    return tuple(prefix + cased for prefix, ending in prefixed for cased in (ending, ending.upper()))


def _select_sidecars(candidates: dict[str, str], existing: set[str]) -> dict[str, Source]:
    sidecars = {key: Source(path) for path, key in reversed(candidates.items()) if path in existing}
    if not any(key.endswith(("w", ".wld", ".hdr")) for key in sidecars):
        sidecars.pop(".prj", None)  # it belongs to a shapefile of the same name
    return dict(sorted(sidecars.items()))


def _find_existing_urls(urls: list[str]) -> set[str]:
    """Return those of `urls` that exist. They are in one directory."""
    if not urls:
        return set()
    names = [posixpath.basename(url.partition("::")[0]) for url in urls]
    try:
        with remote(urls[0]) as (system, first_path):
            directory = posixpath.dirname(first_path)
            paths = [posixpath.join(directory, name) for name in names]
            if urls[0].startswith(("s3:", "s3a:", "gs:", "gcs:")):
                listed = set(system.find(directory, prefix=os.path.commonprefix(names)))  # noqa: RUF071
                return {url for url, path in zip(urls, paths, strict=True) if path in listed}
            replies = system.cat_ranges(paths, [0] * len(paths), [1] * len(paths))  # concurrent requests
    except OSError:  # permission to read does not imply permission to list
        return set()
    return {url for url, reply in zip(urls, replies, strict=True) if isinstance(reply, bytes)}

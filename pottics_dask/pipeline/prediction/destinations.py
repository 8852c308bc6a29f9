"""Refusals to write where something of the user's would be lost."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from pottics_dask.data import Dataset
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.io.source import is_url

OVERWRITE = "pass --overwrite (in a job file, set overwrite = true)"
FOREIGN = f"not written by pottics, or edited since, and would be overwritten. Move it away, or {OVERWRITE}."
INPUT = "is an input, and would be overwritten. Write elsewhere."
TAKEN = "was made from another image, {}, and would be overwritten. Write elsewhere, or " + OVERWRITE + "."
SHARED = "would be the output of two images. Rename one, or its folder."


def barred(stamps: Mapping[str, str | None], inputs: Dataset, overwrite: bool) -> dict[str, str]:
    """Those of the paths, which now hold these stamps, that must not be written, and why."""
    foreign = {path: FOREIGN for path, stamp in stamps.items() if stamp == "" and not overwrite}
    return foreign | dict.fromkeys(_inputs_among(list(stamps), inputs), INPUT)


def shared(paths: Sequence[str]) -> dict[str, str]:
    """As `barred`, for paths that occur twice in any letter case, which some disks ignore."""
    uses = Counter(map(str.casefold, paths))
    return {path: SHARED for path in paths if uses[path.casefold()] > 1}


def refuse(reasons: Mapping[str, str]) -> None:
    """Raises InputError if any path is barred."""
    paths = {
        why: [path for path in reasons if reasons[path] == why] for why in dict.fromkeys(reasons.values())
    }
    if paths:
        raise InputError("\n".join(f"{listed(alike, 3)}: {why}" for why, alike in list(paths.items())[:3]))


def refuse_inputs(destinations: Sequence[str], inputs: Dataset) -> None:
    refuse(dict.fromkeys(_inputs_among(destinations, inputs), INPUT))


def _inputs_among(destinations: Sequence[str], inputs: Dataset) -> list[str]:
    """Those that are the dataset's own files, under any name, or Zarr folders that hold one."""
    keys = {path: key for path in destinations if (key := _identity(path))}
    places = inputs.files() if keys else []
    places += [place[: top.end() - 1] for place in places for top in re.finditer(r"\.zarr/", place)]
    own = set(map(_identity, places))
    return [path for path, key in keys.items() if key in own]


def _identity(location: str) -> object:
    if is_url(location):
        return location
    try:
        status = os.stat(location)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino

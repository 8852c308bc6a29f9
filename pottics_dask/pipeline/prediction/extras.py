"""The optional outputs of each image, and which of them an output directory already contains."""

import re
from collections.abc import Collection

from pottics_dask.data import Encoding
from pottics_dask.data.labels.objects import require_objects
from pottics_dask.data.names import unique_names
from pottics_dask.errors import InputError
from pottics_dask.io.listing import children, status
from pottics_dask.pipeline.prediction import ledger
from pottics_dask.pipeline.prediction.forms import PER_CLASS

EXTRAS = {  # `{0}` is the image's name, and `{1}` the suffix of its mask
    "overlays": "overlays/{0}{1}",
    "confidence": "confidence/{0}{1}",
    "probabilities": "probabilities/{0}{1}",
    "instances": "instances/{0}{1}",
    "objects": "objects/{0}.csv",
    "polygons": "polygons/{0}.geojson",
    PER_CLASS: None,  # a file for each class
    "areas": None,  # tables of the whole directory
}
_DEVICES = re.compile(r"(?i)con|prn|aux|nul|(com|lpt)\d")  # which Windows allows no folder to be named
_LONGEST = 60  # characters of a folder's name


def create_patterns(extras: Collection[str], encoding: Encoding) -> dict[str, str]:
    """Return the path pattern of each per-image output in `extras`, by output type."""
    if unknown := set(extras) - set(EXTRAS):
        raise InputError(f"There is no output {min(unknown)!r}. The extra outputs are {', '.join(EXTRAS)}.")
    if "instances" in extras:
        require_objects(encoding)
    patterns = {extra: pattern for extra in extras if (pattern := EXTRAS[extra])}
    return patterns | (class_patterns(encoding) if PER_CLASS in extras else {})


def class_patterns(encoding: Encoding) -> dict[str, str]:
    """Each class's kind of output, and the pattern of its path. The folders differ on any disk."""
    safe = (re.sub(r"[^\w #-]", "_", name)[:_LONGEST].strip() or "_" for name in encoding.names)
    folders = unique_names([f"{name}_" if _DEVICES.fullmatch(name) else name for name in safe])
    return {f"{PER_CLASS} {at}": f"{PER_CLASS}/{folder}/{{0}}{{1}}" for at, folder in enumerate(folders)}


def find_existing_patterns(
    output_directory: str, encoding: Encoding
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the patterns of the extras that have a subdirectory in `output_directory`.

    Returns
    -------
    supported, obsolete : dict
        Patterns by output type. A model with `encoding` cannot write the obsolete ones: masks of classes
        that it lacks, and instances unless it separates objects.
    """
    names = EXTRAS.keys() & _list_directory(output_directory)
    # A subdirectory with a ledger is the output directory of another run.
    extras = [name for name in sorted(names) if not status(f"{output_directory}/{name}/{ledger.NAME}")]
    obsolete = {}
    if "instances" in extras and not encoding.objects:
        extras.remove("instances")
        obsolete["instances"] = str(EXTRAS["instances"])
    supported = create_patterns(extras, encoding)
    for name in _list_directory(f"{output_directory}/{PER_CLASS}") if PER_CLASS in extras else ():
        pattern = f"{PER_CLASS}/{name}/{{0}}{{1}}"
        if re.fullmatch(r"[\w #-]+", name) and pattern not in supported.values():
            obsolete[f"{PER_CLASS} named {name}"] = pattern
    return supported, obsolete


def _list_directory(location: str) -> list[str]:
    try:
        return list(children(location))
    except NotADirectoryError:
        return []

"""Which axis of an array is which.

Y and X span a plane, C holds channels, and Z and T count planes. A is a C whose last channel is alpha.
Readers also write S for the samples of a TIFF's pixel, which are channels, and ? for an axis without a name.
"""

import re
from collections.abc import Iterable

from pottics_dask.errors import InputError

CHANNELS = "CSA"
PLANES = "TZ"

_NAMES = {
    "Y": "y row rows height lat latitude",
    "X": "x col cols column columns width lon longitude",
    "C": "c ch channel channels band bands rgb",
    "Z": "z depth slice plane",
    "T": "t time frame",
}
_LETTERS = {name: letter for letter, names in _NAMES.items() for name in names.split()}


def letters(names: Iterable[object]) -> str:
    """The axes of an array with these dimension names."""
    return "".join(_LETTERS.get(str(name).lower(), "?") for name in names)


def checked_axes(axes: str) -> str:
    """What a user typed, in capitals."""
    upper = str(axes).upper().replace("S", "C")
    if not re.fullmatch("[TZCAYX]+", upper) or not _is_complete(upper.replace("A", "C")):
        raise InputError(
            f"The axes are {axes!r}. Give Y, X and any of C, Z and T, each once, in the order of the "
            "array: CYX, say."
        )
    return upper


def settle(
    source: object, shape: tuple[int, ...], named: str, given: str | None, channels: int | None
) -> str:
    """A letter for every axis: from the user, else the file, else the expected number of `channels`."""
    is_named = "?" not in named and _is_complete(named)
    if given:
        given = checked_axes(given)
        # ImageJ often calls channels slices, so a file's names yield, except for where Y and X are.
        if len(given) == len(shape) and (not is_named or _plane_of(given) == _plane_of(named)):
            return given
        if not is_named and len(shape) != 2:
            raise InputError(
                f"{source}: has {len(shape)} axes, of shape {shape}, but --axes {given} names {len(given)}."
            )
    if is_named:
        return named
    if axes := _inferred(shape, named, channels):
        return axes
    raise InputError(
        f"{source}: has the shape {shape}, and does not say what each axis is. Give --axes (axes= in "
        "Python), with Y and X for the plane, C for channels, and Z or T for a stack: CYX, say."
    )


def _is_complete(axes: str) -> bool:
    return len(set(axes)) == len(axes) and {"Y", "X"} <= set(axes)


def _plane_of(axes: str) -> tuple[int, int]:
    return axes.index("Y"), axes.index("X")


def _inferred(shape: tuple[int, ...], named: str, channels: int | None) -> str | None:
    if len(shape) == 2:
        return "YX"
    if len(shape) > 3 and shape[0] == 1 and named[0] == "?":  # of length 1, so any free name will do
        rest = _inferred(shape[1:], named[1:], channels)
        return rest and next((letter + rest for letter in "ZTC" if letter not in rest), None)
    if named.count("?") == 1 and _is_complete(named):
        length = shape[named.index("?")]
        if set(named) & set(CHANNELS) or (channels == 1 and length > 1):
            return named.replace("?", "T" if "Z" in named else "Z")
        return named.replace("?", "C") if length in (1, channels) else None
    if len(shape) != 3:
        return None
    first, _, last = shape
    if last == channels or last <= 4:
        return "YXC"
    if first in (1, channels):
        return "CYX"
    if last < min(shape[:2]) and last <= 256:
        return "YXC"
    return "ZYX" if channels == 1 else None

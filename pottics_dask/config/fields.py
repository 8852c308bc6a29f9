"""Settings that know their own range."""

import dataclasses
import difflib
import numbers
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from pottics_dask.errors import InputError


def number(default: Any, least: float, most: float = 1e9, *, even: bool = False) -> Any:
    """A whole number, a real number or a tuple of either, like `default`."""
    return dataclasses.field(default=default, metadata={"range": (least, most, even)})


def choice(default: Any, *others: Any) -> Any:
    return dataclasses.field(default=default, metadata={"choices": (default, *others)})


def text(default: str) -> Any:
    return dataclasses.field(default=default)


def words() -> Any:
    """Names or whole numbers, as a list or as one text with commas. It is kept as that text."""
    return dataclasses.field(default="", metadata={"words": True})


def hint(name: str, known: Collection[str], plural: str) -> str:
    """For a `name` that is not `known`: the one that was probably meant, or else all of them."""
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"Did you mean {close[0]!r}?" if close else f"The {plural} are {', '.join(known)}."


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """`value` as a plain Python value, or an InputError that says what the setting takes."""
    if choices := field.metadata.get("choices"):
        if value in choices:
            return choices[choices.index(value)]
        raise InputError(
            f"The setting {field.name!r} is {value!r}. Give one of {', '.join(map(str, choices))}."
        )
    if field.metadata.get("words"):
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        given = list(value) if is_list else [] if value is None else [value]
        if all(isinstance(word, str | numbers.Integral) for word in given):
            return ",".join(map(str, given))
        raise InputError(f"The setting {field.name!r} is {value!r}. Give names or whole numbers.")
    if isinstance(field.default, str):
        if value and isinstance(value, str | os.PathLike):
            return str(Path(value).resolve()) if Path(value).is_dir() else os.fspath(value)  # for the workers
        raise InputError(f"The setting {field.name!r} is {value!r}. Give a name or a folder.")
    least, most, even = field.metadata["range"]
    default: Any = field.default
    several = isinstance(default, tuple)
    whole = not isinstance(default[0] if several else default, float)
    values = list(value) if several and isinstance(value, list | tuple) else [value]

    def fits(value: Any) -> bool:
        is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
        return (
            is_number and not isinstance(value, bool) and least <= value <= most and not (even and value % 2)
        )

    if not values or not all(map(fits, values)):
        noun = "even number" if even else "whole number" if whole else "number"
        wanted = f"a list of {noun}s" if several else f"{'an' if even else 'a'} {noun}"
        raise InputError(
            f"The setting {field.name!r} is {value!r}. Give {wanted} from {least:g} to {most:g}."
        )
    plain = tuple(map(int if whole else float, values))
    return plain if several else plain[0]

"""Dataclasses as named arrays, and back. Their annotations are the schema; nothing is pickled."""

import dataclasses
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def to_arrays(value: Any, name: str = "") -> dict[str, np.ndarray]:
    """Fields are arrays, numbers, text, dataclasses, tuples of those, or None. Names are dotted paths."""
    if value is None:
        return {}
    if dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, tuple):
        parts = {str(index): part for index, part in enumerate(value)}
    else:
        return {
            name: np.frombuffer(value.encode(), np.uint8) if isinstance(value, str) else np.asarray(value)
        }
    return {
        path: array
        for key, part in parts.items()
        for path, array in to_arrays(part, _join(name, key)).items()
    }


def from_arrays(
    kind: type[T],
    arrays: Mapping[str, np.ndarray],
    name: str = "",
    supply: Callable[[Any, str], Any] = lambda kind, name: None,
) -> T:
    """The inverse of `to_arrays`. `supply` may build a part itself, given its annotation and name."""
    built: Any
    if (built := supply(kind, name)) is not None:
        return built
    if isinstance(kind, types.UnionType):
        present = any(path == name or path.startswith(f"{name}.") for path in arrays)
        built = from_arrays(typing.get_args(kind)[0], arrays, name, supply) if present else None
    elif dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        built = kind(
            **{
                field.name: from_arrays(hints[field.name], arrays, _join(name, field.name), supply)
                for field in dataclasses.fields(kind)
            }
        )
    elif typing.get_origin(kind) is tuple:
        count = len(
            {path.removeprefix(f"{name}.").split(".")[0] for path in arrays if path.startswith(f"{name}.")}
        )
        built = tuple(
            from_arrays(typing.get_args(kind)[0], arrays, _join(name, str(i)), supply) for i in range(count)
        )
    elif kind is str:
        built = arrays[name].tobytes().decode()
    else:
        built = arrays[name] if kind is np.ndarray else arrays[name].item()
    return built


def check_shapes(value: Any, sizes: Mapping[str, int], name: str = "") -> None:
    """Raise ValueError unless each array that is annotated like `Annotated[np.ndarray, "words", 3]` fits.

    A named axis has the length in `sizes`, or else in the `sizes()` of a dataclass that holds the array, or
    else the length that it first has in such a dataclass. Kernels check no bounds, so files must pass this.
    """
    if isinstance(value, tuple):
        for index, part in enumerate(value):
            check_shapes(part, sizes, _join(name, str(index)))
    elif dataclasses.is_dataclass(value):
        known = {**getattr(value, "sizes", dict)(), **sizes}
        hints = typing.get_type_hints(type(value), include_extras=True)
        for field in dataclasses.fields(value):
            part, path = getattr(value, field.name), _join(name, field.name)
            if isinstance(part, np.ndarray) and (axes := getattr(hints[field.name], "__metadata__", None)):
                pairs = zip(axes, part.shape, strict=False)
                wanted = tuple(
                    known.setdefault(axis, n) if isinstance(axis, str) else axis for axis, n in pairs
                )
                if part.ndim != len(axes) or part.shape != wanted:
                    raise ValueError(f"{path} has the shape {part.shape}")
            check_shapes(part, known, path)


def _join(name: str, part: str) -> str:
    return f"{name}.{part}" if name else part

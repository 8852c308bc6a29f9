"""Choosing channels by number or name."""

from collections.abc import Sequence

from pottics_dask.errors import InputError
from pottics_dask.images.lazy import LazyImage


def pick(image: LazyImage, wanted: str) -> tuple[tuple[int, ...], bool]:
    """The places of the channels in a text such as "1,2,5" or "red,nir", and whether it gave only names.

    Users count from 1, as GDAL and ImageJ do, and places count from 0. An empty text picks all.
    """
    words = [word.strip() for word in wanted.split(",") if word.strip()]
    if not words:
        return tuple(range(image.shown_channels)), False
    places = tuple(_place(image, word) for word in words)
    if len(set(places)) < len(places):
        raise InputError(f"{image.source}: --channels {wanted} gives one channel twice.")
    return places, not any(_is_number(image, word) for word in words)


def find_names(wanted: Sequence[str], names: Sequence[str]) -> tuple[int, ...] | None:
    """The place of each wanted name, whatever its case. None unless each has one place of its own."""
    keys, sought = _normalise_names(names), _normalise_names(wanted)
    if not sought or len(set(sought)) < len(sought) or any(keys.count(key) != 1 for key in sought):
        return None
    return tuple(map(keys.index, sought))


def find_names_but_one(expected: Sequence[str], names: Sequence[str]) -> tuple[int, ...] | None:
    """As `find_names`, where the two lists differ in one name: the two unmatched channels are paired."""
    expected_keys, keys = _normalise_names(expected), _normalise_names(names)
    missing, unknown = set(expected_keys) - set(keys), set(keys) - set(expected_keys)
    if len(keys) != len(expected_keys) or len(missing) != 1 or len(unknown) != 1:
        return None
    return find_names([min(unknown) if key in missing else key for key in expected_keys], keys)


def find_moved_name(expected: Sequence[str], indices: Sequence[int], names: Sequence[str]) -> str | None:
    """Return the first of `expected` that occurs in `names`, but not at its index in `indices`."""
    keys = _normalise_names(names)
    for name, key, index in zip(expected, _normalise_names(expected), indices, strict=False):
        if key and key in keys and keys[index] != key:
            return name
    return None


def _normalise_names(names: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def counted(channels: int) -> str:
    return f"{channels} channel" + "s" * (channels != 1)


def _is_number(image: LazyImage, word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 9 and 1 <= int(word) <= image.shown_channels


def _place(image: LazyImage, word: str) -> int:
    if _is_number(image, word):
        return int(word) - 1
    if places := find_names([word], image.channel_names):
        return places[0]
    names = f"named {', '.join(image.channel_names)}" if image.channel_names else "without names"
    raise InputError(
        f"{image.source}: has no single channel {word!r}. It has {counted(image.shown_channels)}, "
        f"numbered from 1 and {names}. Correct --channels."
    )

"""What the values, colours and names in people's labels mean."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from pottics_dask.images.scaling import Scaling
from pottics_dask.io.tree import fold

VOID = -1
MAX_CLASSES = 4096

Colour = tuple[int, int, int]
BLACK: Colour = (0, 0, 0)


class Label(NamedTuple):
    """One label, by whatever is known of it. A palette entry, for one, has a value and a colour."""

    value: int | None = None
    colour: Colour | None = None
    name: str | None = None

    def __str__(self) -> str:
        if self.name is not None:
            return repr(self.name)
        colour = "colour {},{},{}".format(*self.colour) if self.colour else ""
        return colour if self.value is None else f"value {self.value}" + (colour and f" ({colour})")

    @property
    def number(self) -> int | None:
        """The value, or else the level of a grey colour."""
        return self.colour[0] if self.value is None and self.colour and is_grey(self.colour) else self.value

    @property
    def shade(self) -> Colour | None:
        """The colour, or else the value as a grey."""
        return self.colour or (None if self.value is None else (self.value, self.value, self.value))


TRANSPARENT = Label(name="transparent")
BACKGROUND = "_background_"
VOID_NAMES = ("void", "ignore", "__ignore__")
# Every encoding knows these two, which only boxes and tags give.
REST = Label(name="(all else)")  # the background class, or void if there is none
UNTOLD = Label(name="(untold)")  # void
Entry = tuple[Label, int]


def is_grey(colour: Colour | None) -> bool:
    return colour is not None and colour[0] == colour[1] == colour[2]


def voc_colour(value: int) -> Colour:
    """The PASCAL VOC palette, which deals a value's bits out to the three channels from the top."""
    red, green, blue = (sum((value >> (3 * bit + c) & 1) << (7 - bit) for bit in range(8)) for c in range(3))
    return red, green, blue


@cache
def voc_values() -> dict[Colour | None, int]:
    return {voc_colour(value): value for value in range(256)}


def unknown_labels(labels: Sequence[Label], indices: Sequence[int | None]) -> list[Label]:
    return [label for label, index in zip(labels, indices, strict=True) if index is None]


def name_key(name: str) -> str:
    """Equal for names that differ only as `_background_` and `Background` do."""
    return " ".join(fold(name).split()).strip("_ ")


def _spelling(label: Label) -> str:
    return "#" + bytes(label.colour or ()).hex() if label.value is None else str(label.value)


def free_values(labels: Iterable[Label]) -> Iterable[int]:
    taken = {label.value for label in labels}
    return (value for value in itertools.count() if value not in taken)


@dataclass(frozen=True)
class Encoding:
    """How a model's data was read.

    `entries` pairs labels with class indices or VOID. The first entry of a class names it and says how it
    is written; a void entry overrides any other. `scaling` is how the images' numbers are read; a model of
    format 1 has in its place the full scale of its 16-bit images, or None.
    `declared` names all the classes of the table, in its order, if some of them were left out.
    `objects` is the `read_as` of masks that numbered objects.
    """

    entries: tuple[Entry, ...]
    scaling: Scaling | int | None = None
    declared: tuple[str, ...] = ()
    objects: str = ""

    @classmethod
    def of(cls, classes: Iterable[Label], void: Iterable[Label] = ()) -> "Encoding":
        """Classes in the given order. Labels that share a name are one class."""
        indices: dict[Any, int] = {}
        entries = [(label, indices.setdefault(label.name or label, len(indices))) for label in classes]
        return cls((*entries, *((label, VOID) for label in void)))

    @property
    def white(self) -> int | None:
        """The full scale of images that are deeper than 8 bits."""
        white = self.scaling.white if isinstance(self.scaling, Scaling) else self.scaling
        return white if white and white > 255 else None

    @cached_property
    def classes(self) -> tuple[Label, ...]:
        first = {index: label for label, index in reversed(self.entries) if index != VOID}
        return tuple(first[index] for index in range(len(first)))

    @property
    def void(self) -> tuple[Label, ...]:
        return tuple(label for label, index in self.entries if index == VOID)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(label.name or _spelling(label) for label in self.classes)

    @property
    def values(self) -> np.ndarray:
        """The user's own value of each class; its index where the masks had colours only."""
        spare = iter(free_values(label for label, _ in self.entries))
        if all(label.value is None for label in self.classes):
            return np.arange(len(self.classes))
        return np.array([next(spare) if label.value is None else label.value for label in self.classes])

    @cached_property
    def colours(self) -> tuple[Colour, ...]:
        """The masks' own colours. Other classes get the VOC palette's for their value, if that is free."""
        # A grey could be read back as the value of its level.
        taken = {label.shade for label, _ in self.entries if label.colour or label.value}
        wanted = [label.colour or voc_colour(label.value or 0) for label in self.classes]
        used = taken | set(wanted)
        spare = (colour for colour in map(voc_colour, itertools.count()) if colour not in used)
        return tuple(
            next(spare) if label.colour is None and colour in taken else colour
            for label, colour in zip(self.classes, wanted, strict=True)
        )

    def voided(self, labels: Iterable[Label]) -> "Encoding":
        entries = (*self.entries, *((label, VOID) for label in labels))
        return replace(self, entries=tuple(dict.fromkeys(entries)))

    def keeping(self, indices: Sequence[int]) -> "Encoding":
        """Only these classes, renumbered in this order."""
        new = {old: at for at, old in enumerate(indices)} | {VOID: VOID}
        return replace(self, entries=tuple((label, new[i]) for label, i in self.entries if i in new))

    def lookup(self, labels: Sequence[Label]) -> list[int | None]:
        """The class index or VOID of each label of one mask; None where it is unknown.

        A mask is read by its values or by its colours as a whole, so that its labels never merge.
        """
        marks = [label for label in labels if label.name is None]
        indices = iter(self._lookup_marks(marks))
        return [next(indices) if label.name is None else self._lookup_name(label.name) for label in labels]

    def _lookup_name(self, name: str) -> int | None:
        return self._by_name.get(name, self._by_name.get(name_key(name)))

    def _lookup_marks(self, marks: list[Label]) -> list[int | None]:
        by_value = [self._by_value.get(mark.number) for mark in marks]
        own = [self._by_colour.get(mark.shade) for mark in marks]
        greys = all(is_grey(mark.shade) for mark in marks)
        by_colour = [
            self._colourless.get(mark.shade[0] if greys and mark.shade else mark.value) if i is None else i
            for mark, i in zip(marks, own, strict=True)
        ]
        if all(mark.colour is None for mark in marks):
            return min(by_value, by_colour, key=lambda reading: reading.count(None))
        if all(mark.value is None for mark in marks):
            return min(by_colour, by_value, key=lambda reading: reading.count(None))
        # A palette. Editors renumber palettes but keep their colours, so a familiar colour settles it.
        if None not in by_value and any(mark.value == 65535 for mark in marks):
            return by_value
        if any(i not in (None, VOID) and mark.colour != BLACK for mark, i in zip(marks, own, strict=True)):
            return by_colour
        return min(by_colour, by_value, key=lambda reading: (reading.count(None), reading.count(VOID)))

    def _index(self, field: str, colourless: bool = False) -> dict[Any, int]:
        weakest_first = [*reversed(self.entries), *((label, VOID) for label in self.void)]
        index = {getattr(label, field): i for label, i in weakest_first if not (colourless and label.colour)}
        index.pop(None, None)
        return index

    @cached_property
    def _by_value(self) -> dict[int | None, int]:
        return self._index("value")

    @cached_property
    def _colourless(self) -> dict[int | None, int]:
        return self._index("value", colourless=True)

    @cached_property
    def _by_colour(self) -> dict[Colour | None, int]:
        return self._index("colour")

    @cached_property
    def _by_name(self) -> dict[str, int]:
        exact = self._index("name")
        nameless = {_spelling(label): index for label, index in self.entries if not label.name}
        known = nameless | {name_key(name): index for name, index in exact.items()} | exact
        rest = known.get("background", nameless.get("0", nameless.get("#000000", VOID)))
        return known | {str(REST.name): rest, str(UNTOLD.name): VOID}

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the caches, so that equal encodings pickle alike.
        return Encoding, (self.entries, self.scaling, self.declared, self.objects)

    def to_json(self) -> dict[str, Any]:
        labels = [
            {"index": index, "name": name, "value": value, "colour": colour and list(colour)}
            for (value, colour, name), index in self.entries
        ]
        record: dict[str, Any] = {"labels": labels, "white": self.white, "declared": list(self.declared)}
        if isinstance(self.scaling, Scaling):
            record["scaling"] = self.scaling.to_json()
        return record | ({"objects": self.objects} if self.objects else {})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Encoding":
        entries = (
            (Label(row["value"], row["colour"] and tuple(row["colour"]), row["name"]), row["index"])
            for row in data["labels"]
        )
        scaling = Scaling.from_json(data["scaling"]) if "scaling" in data else data["white"]
        return cls(tuple(entries), scaling, tuple(data.get("declared", ())), data.get("objects", ""))

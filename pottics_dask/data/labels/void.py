"""Which labels mean "not labelled": because the user says so, or by convention."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from PIL import ImageColor

from pottics_dask.data.labels.encoding import (
    BLACK,
    TRANSPARENT,
    VOID,
    Encoding,
    Label,
    name_key,
    voc_colour,
    voc_values,
)
from pottics_dask.data.labels.tables import parse_colour, parse_value
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError

# The distinct sets of labels that masks have, each with the name of a file that has it.
Masks = Mapping[tuple[Label, ...], str]

NEGATIVE = Label(-1)
UNNAMED_VOID = (NEGATIVE, Label(name="__ignore__"))


def classes_in(masks: Masks, encoding: Encoding) -> list[int]:
    return sorted({i for labels in masks for i in encoding.lookup(labels) if i is not None and i != VOID})


def apply_ignore(encoding: Encoding, ignore: Sequence[str], table: Encoding | None = None) -> Encoding:
    """Make void the values, colours and names of --ignore. Names may also come from `table`."""
    known = [label for label, _ in (*encoding.entries, *(table.entries if table else ()))]
    for word in ignore:
        for asked in _parse_ignore(word.strip(), known):
            indices = {index for label, index in encoding.entries if _means(asked, label)} - {VOID}
            # A name stands for its whole class, a value or colour only for itself.
            meant = [
                label
                for label, index in encoding.entries
                if _means(asked, label) or (asked.name and index in indices)
            ]
            encoding = encoding.voided(meant or [asked])
    return encoding


def _means(asked: Label, label: Label) -> bool:
    if asked.name is not None:
        return name_key(asked.name) == name_key(label.name or "")
    return asked.value == label.number if asked.colour is None else asked.colour == label.shade


def _parse_ignore(word: str, known: Sequence[Label]) -> list[Label]:
    names = {name_key(label.name): label.name for label in (*known, TRANSPARENT) if label.name}
    if (value := parse_value(word)) is not None and "," not in word:
        return [Label(value)]
    if name_key(word) in names:
        return [Label(name=names[name_key(word)])]
    if colour := parse_colour(word):
        return [Label(colour=colour)]
    if word.lower() in ImageColor.colormap:
        return [Label(colour=ImageColor.getrgb(word)[:3])]
    if "," in word:
        return [
            label for part in word.split(",") if part.strip() for label in _parse_ignore(part.strip(), known)
        ]
    raise InputError(
        f"Cannot ignore {word!r}. Give a value, a colour such as 255,0,0, or one of the names "
        f"{listed(list(names.values()), 30)}."
    )


def settle_void(encoding: Encoding, masks: Masks, declared: bool) -> Encoding:
    """Decide whether 255, 65535 and transparency are void. If the classes are `declared`, they all stay."""
    unsettled = [label for label in UNNAMED_VOID if encoding.lookup([label]) == [None]]
    encoding = encoding.voided(label for label in unsettled if any(label in labels for labels in masks))
    for top in (255, 65535):
        [index] = encoding.lookup([Label(top)])
        is_open = index is None or (index != VOID and not declared)
        if is_open and _stands_apart(top, masks, encoding):
            encoding = encoding.voided(
                [label for label in encoding.classes if label.value == top] or [Label(top)]
            )
    border = Label(colour=voc_colour(255))
    from_voc = all(label.colour in voc_values() for label in encoding.classes)
    if not declared and from_voc and border in encoding.classes and len(encoding.classes) > 2:
        encoding = encoding.voided([border])
    is_clear = any(TRANSPARENT in labels for labels in masks) and encoding.lookup([TRANSPARENT]) == [None]
    return _settle_transparent(encoding, masks, declared) if is_clear else encoding


def is_index_set(values: Collection[int], top: int = 255) -> bool:
    """Whether these look like class numbers, some perhaps unused, which leave `top` free to mean void."""
    return len(values) > 1 and max(values) < min(top - 1, max(32, 2 * len(values)))


def _stands_apart(top: int, masks: Masks, encoding: Encoding) -> bool:
    """Whether `top` occurs beside class numbers, as void does."""
    sets = {_values(labels, encoding): file for labels, file in masks.items()}
    found = {value for values in sets for value in values}
    binary = frozenset({0, top})
    if found == {0, 1, top} and binary in sets and not any({1, top} <= values for values in sets):
        ones = next(file for values, file in sets.items() if 1 in values)
        raise InputError(
            f"The value {top} is ambiguous: some masks hold 0 and 1 ({ones}), others 0 and {top} "
            f"({sets[binary]}). Save them all one way, or give 1 and {top} the same name in a classes.csv. "
            f"If {top} means unlabelled, pass --ignore {top}."
        )
    return top in found and is_index_set(found - {top}, top)


def _values(labels: Sequence[Label], encoding: Encoding) -> frozenset[int]:
    values = (
        label.number if index is None else encoding.classes[index].value
        for label, index in zip(labels, encoding.lookup(labels), strict=True)
        if index != VOID
    )
    return frozenset(value for value in values if value is not None)


def _settle_transparent(encoding: Encoding, masks: Masks, declared: bool) -> Encoding:
    """Transparent pixels are either the background or unlabelled. The rest of the set tells which."""
    painted = classes_in(masks, encoding)
    [black] = encoding.lookup([Label(colour=BLACK)])
    clear = {labels: file for labels, file in masks.items() if TRANSPARENT in labels}
    if black is not None and black != VOID and black not in classes_in(clear, encoding):
        return replace(encoding, entries=(*encoding.entries, (TRANSPARENT, black)))
    if len(painted) == 1 and not declared:
        return _with_background(encoding, painted[0], TRANSPARENT)
    if black is None and painted and not declared:
        raise InputError(
            f"Transparent pixels, as in {next(iter(clear.values()))}, may be unlabelled or the background. "
            "For unlabelled, pass --ignore transparent. For the background, fill them with black, or add a "
            "classes.csv in which its colour is the word transparent."
        )
    return encoding.voided([TRANSPARENT])


def _with_background(encoding: Encoding, paint: int, alias: Label) -> Encoding:
    """Add a first class for `alias`. It is written as black, or as white if the painted class is black."""
    level = 0 if encoding.lookup([Label(colour=BLACK)]) == [None] else 255
    own = encoding.classes[paint]
    background = Label(level) if own.value is not None else Label(colour=(level, level, level))
    background = background._replace(name=own.name and "background")
    shifted = [(label, i if i == VOID else i + 1) for label, i in encoding.entries if label != alias]
    return Encoding(tuple(dict.fromkeys([(background, 0), (alias, 0), *shifted])))


def settle_nodata(encoding: Encoding, nodata: Mapping[Label, str], rest: Masks, declared: bool) -> Encoding:
    """Make nodata void, unless that leaves one class, whose background it then is.

    `nodata` has a file for each label that is tagged so. `rest` is the masks without those labels.
    """
    for label, file in nodata.items():
        [index] = encoding.lookup([label])
        kept = encoding.lookup(encoding.classes)
        others = [i for i, own in enumerate(kept) if own != VOID and i != index]
        is_class = index not in (None, VOID)
        if len(others) == 1 and (index is None or (label == NEGATIVE and not is_class)):
            encoding = _with_background(encoding, others[0], label)
        elif is_class and (declared or len(others) < 2):
            continue
        elif is_class and index in classes_in(rest, encoding):
            other = next(name for labels, name in rest.items() if index in encoding.lookup(labels))
            raise InputError(
                f"{file} tags {label} as nodata, but {other} holds it without that tag. If it means "
                f"unlabelled, pass --ignore {label.number}. If it is a class, name it in a classes.csv."
            )
        else:
            encoding = encoding.voided([label])
    return encoding

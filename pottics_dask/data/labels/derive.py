"""Deciding, over a whole set of masks, what their labels mean."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pottics_dask.data.labels.encoding import (
    BACKGROUND,
    BLACK,
    REST,
    TRANSPARENT,
    UNTOLD,
    VOID,
    Colour,
    Encoding,
    Label,
    free_values,
    is_grey,
    unknown_labels,
    voc_colour,
    voc_values,
)
from pottics_dask.data.labels.void import (
    UNNAMED_VOID,
    Masks,
    apply_ignore,
    classes_in,
    is_index_set,
    settle_void,
)
from pottics_dask.errors import InputError
from pottics_dask.io.tree import fold


def derive(masks: Masks, table: Encoding | None, ignore: Sequence[str]) -> Encoding:
    """The meaning of these masks' labels. With a table, labels that it lacks stay unknown."""
    links = _palette_links(masks)
    if table is None:
        if links and None in links.values():
            _check_palettes(masks)
        encoding = Encoding.of(_observe(masks, links))
    else:
        encoding = _complete(_fit_names(table, masks, links), links)
    return settle_void(apply_ignore(encoding, ignore), masks, declared=table is not None)


def extend(model: Encoding, masks: Masks, table: Encoding | None, ignore: Sequence[str]) -> Encoding:
    """Add to a model's encoding the classes that only these masks have.

    An unnamed label becomes a new class only if the masks also hold two known classes. Otherwise they are
    probably numbered differently, and the label stays unknown.
    """
    encoding = model
    for label in _unknown(masks, model):
        [index] = table.lookup([label]) if table else [None]
        if index == VOID:
            encoding = encoding.voided([label])
        elif table and index is not None:
            row = table.classes[index]
            colour = label.colour or (None if row.colour in encoding.colours else row.colour)
            encoding = _with_class(encoding, row if label.name else Label(label.value, colour, row.name))
        elif not table and label.name and label not in (TRANSPARENT, *UNNAMED_VOID):
            encoding = _with_class(encoding, label)
    encoding = settle_void(apply_ignore(encoding, ignore, table), masks, declared=True)
    if table is None and len(classes_in(masks, model)) > 1:
        has_values = any(label.value is not None for label in model.classes)
        for label in _unknown(masks, encoding):
            if encoding.lookup([label]) == [None]:  # or it has just been added in another form
                encoding = _with_class(encoding, label if has_values else Label(colour=label.shade))
    ignored = [index for index, label in enumerate(encoding.classes) if encoding.lookup([label]) == [VOID]]
    return encoding.keeping(
        [i for i in range(len(encoding.classes)) if i < len(model.classes) or i not in ignored]
    )


def _unknown(masks: Masks, encoding: Encoding) -> list[Label]:
    found = {label for labels in masks for label in unknown_labels(labels, encoding.lookup(labels))}
    return sorted(
        found, key=lambda label: (label.value is None, label.value or 0, not label.colour, str(label))
    )


def _with_class(encoding: Encoding, label: Label) -> Encoding:
    """Add the label to the class of the same name, or else as a new class."""
    [index] = encoding.lookup([Label(name=label.name)]) if label.name else [None]
    labels = [known for known, _ in encoding.entries]
    if label in labels:
        return encoding
    if label.name and (label.shade is None or label.value in {known.value for known in labels} - {None}):
        label = label._replace(value=next(iter(free_values(labels))))
    entry = (label, len(encoding.classes) if index is None else index)
    return replace(encoding, entries=(*encoding.entries, entry))


def _palette_pairs(masks: Masks) -> set[tuple[int, Colour]]:
    return {
        (value, colour) for labels in masks for value, colour, _ in labels if colour and value is not None
    }


def _palette_links(masks: Masks) -> dict[int, Colour | None] | None:
    """Map each palette value to its colour. None if the values mean nothing, and only the colours count."""
    pairs = _palette_pairs(masks)
    links: dict[int, Colour | None] = dict(pairs)
    colours = {colour for _, colour in pairs}
    numbers = (label.number for labels in masks for label in labels if None in label[:2])
    plain = {number for number in numbers if number is not None and number >= 0}
    if len(colours) < len(pairs):  # an editor has renumbered them
        return None
    if all(map(_all_grey, masks)):
        if _levels_count(pairs, plain):
            return None if all(value < 256 for value in plain) else links
    elif _may_be_renumbered(masks, plain):
        return None
    return links if len(links) == len(pairs) else dict.fromkeys(links)


def _levels_count(pairs: set[tuple[int, Colour]], plain: set[int]) -> bool:
    """Whether the labels of grey palettes are their grey levels rather than their indices."""
    values, levels = {value for value, _ in pairs}, {colour[0] for _, colour in pairs}
    if len(pairs) > len(values) or is_index_set(levels - {255}) or any(0 < level < 32 for level in levels):
        return bool(pairs)
    if values & plain - {0}:
        return len(levels & plain) > len(values & plain)
    is_moved = any((value == 0) != (colour == BLACK) for value, colour in pairs)
    return bool(pairs) and (max(plain, default=0) >= 32 or (is_moved and bool(plain)))


def _may_be_renumbered(masks: Masks, plain: set[int]) -> bool:
    """Whether a palette without gaps is at odds with the other masks. `plain` is the values outside palettes.

    Then only the colours count, and if they do not tie all the masks together, the user is asked.
    """
    pairs, hued = _palette_pairs(masks), _beside_hues(masks)
    doubtful = {pair for pair in pairs - _palette_pairs(_gapped(masks)) if pair[1] != voc_colour(pair[0])}
    is_mixed = any(None in label[:2] for labels in masks for label in labels)
    greys = [(value, colour) for value, colour in doubtful if is_grey(colour) and colour[0] != value]
    if any(is_mixed or (colour not in hued and (value == 0 or colour[0] < 32)) for value, colour in greys):
        return True
    return bool(doubtful and plain - {255} - dict(pairs).keys())


def _gapped(masks: Masks) -> Masks:
    """The masks whose values skip a number. An editor that renumbers a palette leaves no such gaps."""
    return {m: file for m, file in masks.items() if [label.value for label in m] != list(range(len(m)))}


def _beside_hues(masks: Masks) -> set[Colour | None]:
    return {label.colour for labels in masks if not _all_grey(labels) for label in labels}


def _check_palettes(masks: Masks) -> None:
    """Ask about a value that has two colours: it may be one class, or two whose masks were renumbered."""
    seen: dict[int | None, tuple[Label, str]] = {}
    if len(pairs := _palette_pairs(_gapped(masks))) > len(dict(pairs)):  # several palettes are in use
        return
    for labels, file in masks.items():
        for label in (label for label in labels if label.colour):
            first, other = seen.setdefault(label.value, (label, file))
            if first != label:
                raise InputError(
                    f"The masks' palettes disagree: {other} has {first}, and {file} has {label}. Add a "
                    "classes.csv with name and value if the values count, or with name and colour."
                )


def _observe(masks: Masks, links: dict[int, Colour | None] | None) -> list[Label]:
    """List the classes of masks that have no table. The order of the files does not matter."""
    found = {label for labels in masks for label in labels} - {TRANSPARENT, REST, UNTOLD, *UNNAMED_VOID}
    names = {label.name for label in found if label.name}
    if names:
        rest = "background" if "background" in names and BACKGROUND not in names else BACKGROUND
        ordered = sorted(names | {rest}, key=lambda name: (name != rest, fold(name), name))
        return [Label(value, name=name) for value, name in enumerate(ordered)]
    values, colours = _marks(masks, links)
    is_clear = any(TRANSPARENT in labels for labels in masks)
    links = links or {}
    has_hues = any(colour and not is_grey(colour) for colour in (*colours, *links.values()))
    beside_hues = _beside_hues(masks)
    for colour in [colour for colour in colours if is_grey(colour)]:
        level = colour[0]
        # Among colours a grey is one too, unless a palette or its darkness shows it to be a value.
        is_value = colour not in beside_hues and (level in links or 0 < level < 32)
        if not has_hues or is_value:
            values.setdefault(level, colours.pop(colour))
    if links and 0 not in links and colours.pop(BLACK, ""):
        values[0], links = "", {0: BLACK, **links}
    if colours:
        plain = {v: file for v, file in values.items() if v not in links}
        _check_one_form({v: file for v, file in plain.items() if v and (v, v, v) not in beside_hues}, colours)
        values = {v: file for v, file in values.items() if v in links}
        if 0 in plain and BLACK not in links.values():
            colours.setdefault(BLACK, plain[0])
        _check_greys(colours, beside_hues | ({BLACK} if is_clear else set()))
    by_value = [Label(value, links.get(value)) for value in sorted(values)]
    return by_value + [Label(colour=colour) for colour in _in_order(colours)]


def _all_grey(labels: Sequence[Label]) -> bool:
    return all(label.colour is None or is_grey(label.colour) for label in labels)


def _marks(masks: Masks, links: dict[int, Colour | None] | None) -> tuple[dict[int, str], dict[Colour, str]]:
    """The values, and the colours that no palette gives a value, each with a file that has it."""
    values: dict[int, str] = {}
    colours: dict[Colour, str] = {}
    linked = set((links or {}).values())
    for labels, file in masks.items():
        for value, colour, _ in labels:
            if value is not None and (colour is None or links is not None):
                values.setdefault(value, file)
            elif colour is not None and colour not in linked:
                colours.setdefault(colour, file)
    values.pop(-1, "")
    return values, colours


def _check_one_form(values: Mapping[int, str], colours: Mapping[Colour, str]) -> None:
    if values:
        value, colour = min(values), max(colours, key=lambda c: not is_grey(c))
        raise InputError(
            "Some masks hold values and others colours, and nothing says which belong together: "
            f"{values[value]} has {Label(value)}, and {colours[colour]} has {Label(colour=colour)}. "
            "Add a classes.csv with the columns name, value and colour; or, if the greys are classes of "
            "their own, with name and colour."
        )


def _check_greys(colours: Mapping[Colour, str], beside_hues: Collection[Colour | None]) -> None:
    """Ask about a grey that never occurs beside a real colour: it may be a class value saved as RGB."""
    apart = [colour for colour in colours if is_grey(colour) and colour not in beside_hues]
    if apart and (others := {c: file for c, file in colours.items() if c not in apart}):
        _check_one_form({grey[0]: colours[grey] for grey in apart}, others)


def _in_order(colours: Collection[Colour]) -> list[Colour]:
    """Sort colours as in VOC's palette if they come from it, or else by blue, green and red."""
    if all(colour in voc_values() for colour in colours):
        return sorted(colours, key=voc_values().__getitem__)
    return sorted(colours, key=lambda colour: colour[::-1])


def _fit_names(table: Encoding, masks: Masks, links: dict[int, Colour | None] | None) -> Encoding:
    """Match a plain list of n names, in order, to n widely spaced mask values such as 0 and 255."""
    is_list = [label[:2] for label, _ in table.entries] == [(at, None) for at in range(len(table.entries))]
    if not is_list or links or any(label.number is None for labels in masks for label in labels):
        return table
    found = [label.value for label in _observe(masks, links) if label.value is not None]
    if len(found) != len(table.entries) or is_index_set(set(found) - {255}):
        return table
    return Encoding(
        tuple((label._replace(value=found[at]), i) for at, (label, i) in enumerate(table.entries))
    )


def _complete(table: Encoding, links: dict[int, Colour | None] | None) -> Encoding:
    """Fill in the colours or values that a table lacks from the masks' palettes."""
    labels = [label for label, _ in table.entries]
    if links and not any(label.colour for label in labels):
        if not all(map(is_grey, links.values())) or links.keys() <= {label.value for label in labels}:
            labels = [
                label._replace(colour=links.get(label.value)) if label.value is not None else label
                for label in labels
            ]
    elif links and all(label.value is None for label in labels):
        values = {colour: value for value, colour in links.items()}
        labels = [label._replace(value=values.get(label.colour)) for label in labels]
    return Encoding(tuple(zip(labels, (index for _, index in table.entries), strict=True)))


def with_tints(encoding: Encoding, tints: Collection[Label]) -> Encoding:
    """Give the classes the colours that TIFF masks display them in, if all the files agree on them."""
    colours = {label.value: label.colour for label in tints}
    is_agreed = len(tints) == len(colours) == len(set(colours.values()))
    if not is_agreed or _all_grey(list(tints)) or any(label.colour for label, _ in encoding.entries):
        return encoding
    entries = ((label._replace(colour=colours.get(label.value)), index) for label, index in encoding.entries)
    return replace(encoding, entries=tuple(entries))

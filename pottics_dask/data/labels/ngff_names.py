"""The class names in the `image-label` metadata of OME-Zarr masks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pottics_dask.data.labels.encoding import VOID_NAMES, Encoding, Label
from pottics_dask.errors import InputError
from pottics_dask.io.listing import concurrently
from pottics_dask.io.source import Source, is_url, is_zarr
from pottics_dask.io.tree import fold

_NAME_KEYS = ("class", "class_name", "class-name", "name", "label")  # the specification fixes none
_MAX_NAME_COUNT = 255  # more are the names of objects


def read_ngff_names(masks: Iterable[Source]) -> dict[int, str]:
    """Return the name of each label value that the Zarr groups among `masks` name.

    The result is empty if a value has two names, since it then numbers objects and not classes.
    """
    groups = [
        mask for mask in dict.fromkeys(masks) if isinstance(mask.location, str) and is_zarr(mask.location)
    ]
    is_remote = any(is_url(group.location) for group in groups)
    results = concurrently(lambda group: list(_read_properties(group)), groups, remote=is_remote)
    pairs = {pair for result in results for pair in result}
    names = dict(pairs)
    return names if len(names) == len(pairs) and len(set(names.values())) <= _MAX_NAME_COUNT else {}


def make_named_table(encoding: Encoding, names: dict[int, str]) -> Encoding:
    """Return a class table with `names`, and with the labels of `encoding` whose values have no name."""
    named = [Label(value, name=name) for value, name in names.items()]
    classes = [label for label in encoding.classes if label.value not in names]
    classes += [label for label in named if fold(label.name or "") not in VOID_NAMES]
    void = [label for label in encoding.void if label.value not in names]
    void += [label for label in named if label not in classes]
    return Encoding.of(sorted(classes, key=lambda label: label.value or 0), void)


def _read_properties(group: Source) -> Iterator[tuple[int, str]]:
    from pottics_dask.images.containers.zarr import ome_attributes, open_node

    with suppress(InputError):  # inspection reports a group that cannot be opened
        match ome_attributes(open_node(group)):
            case {"image-label": {"properties": [*entries]}}:
                for entry in entries:
                    match entry:
                        case {"label-value": int(value)} if 0 <= value <= 65535:
                            texts = (entry.get(key) for key in _NAME_KEYS)
                            if name := next((t.strip() for t in texts if isinstance(t, str)), ""):
                                yield value, name

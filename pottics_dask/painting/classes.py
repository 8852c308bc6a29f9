"""The classes of a labels directory: their names, mask values and colours."""

import itertools
import json
from collections.abc import Callable, Sequence

from pottics_dask.data import Encoding, Label, Source
from pottics_dask.data.labels.encoding import VOID_NAMES, Colour, name_key, voc_colour
from pottics_dask.data.labels.tables import read_table
from pottics_dask.data.outputs import mask_labels
from pottics_dask.errors import InputError
from pottics_dask.io.text import read_json

_MAX_CLASS_COUNT = 250
_COLOURS = "ffb000 1e88e5 e91e8c 00c49a 9c5bff ff5722 b2e61a 4dd9f0 ff9ec7 a0672d"


class ClassTable:
    """Starts from the file `source`, or empty. A change takes effect once `write` has saved its content."""

    def __init__(self, source: Source | None, write: Callable[[bytes], None]) -> None:
        self.encoding = read_table(source) if source else Encoding.of([], [Label(0, (0, 0, 0), "void")])
        # The values of renamed classes, by their previous names.
        self._former_names: dict[str, int | None] = {}
        if source:
            self._former_names = read_json(source).get("former_names", {})
        self._write = write

    def find_index(self, name: str) -> int | None:
        """Return the index of a class. A previous name matches too, as a cell that runs again passes it."""
        keys, values = list(map(name_key, self.encoding.names)), self.encoding.values.tolist()
        if (key := name_key(name)) in keys:
            return keys.index(key)
        return values.index(self._former_names[key]) if self._former_names.get(key) in values else None

    def add_missing(self, names: Sequence[str]) -> None:
        self.add_classes([name for name in names if self.find_index(name) is None])

    def merge_encoding(self, encoding: Encoding) -> None:
        """Add the classes of a model or a dataset. An empty table keeps their values, as `retrain` needs."""
        if self.encoding.classes:
            self.add_missing(encoding.names)
            return
        *mask_classes, void = mask_labels(encoding)
        classes: list[Label] = []
        for mask_class, label, name in zip(mask_classes, encoding.classes, encoding.names, strict=True):
            colour = label.colour or _find_unused_colour([void, *encoding.classes, *classes])
            classes.append(Label(mask_class.value, colour, name))
        self._set_encoding(Encoding.of(classes, [void._replace(name="void")]))

    def add_classes(self, names: Sequence[str]) -> None:
        classes, void = list(self.encoding.classes), self.encoding.void
        for name in names:
            if len(classes) >= _MAX_CLASS_COUNT:
                raise InputError(f"There are {_MAX_CLASS_COUNT} classes, which is the limit for painting.")
            value = min(set(range(1, 256)) - {label.value for label in (*classes, *void)})
            classes.append(Label(value, _find_unused_colour([*classes, *void]), _check_name(name, classes)))
        if names:
            self._set_encoding(Encoding.of(classes, void))

    def rename_class(self, index: int, name: str) -> None:
        classes = list(self.encoding.classes)
        name = _check_name(name, classes[:index] + classes[index + 1 :])
        self._former_names[name_key(self.encoding.names[index])] = classes[index].value
        classes[index] = classes[index]._replace(name=name)
        self._set_encoding(Encoding.of(classes, self.encoding.void))

    def encode(self, encoding: Encoding | None = None) -> bytes:
        """Return the file's content for `encoding`, by default the current one."""
        labels = sorted(label for label, _ in (encoding or self.encoding).entries)
        table = {
            "label_map": {label.value: label.name for label in labels},
            "segmentation_colors": [label.colour for label in labels],
            "former_names": self._former_names,
        }
        return json.dumps(table).encode()

    def _set_encoding(self, encoding: Encoding) -> None:
        self._write(self.encode(encoding))
        self.encoding = encoding


def _check_name(name: str, other_classes: Sequence[Label]) -> str:
    name = " ".join(str(name).split())
    if name_key(name) in ("", *VOID_NAMES, "unlabelled", "unlabeled", "transparent"):
        raise InputError(f"{name!r} is reserved for pixels without a class. Use another name.")
    if name_key(name) in [name_key(label.name or "") for label in other_classes]:
        raise InputError(f"The class {name!r} already exists. Use another name.")
    return name


def _find_unused_colour(labels: Sequence[Label]) -> Colour:
    bright = [(red, green, blue) for red, green, blue in map(bytes.fromhex, _COLOURS.split())]
    used = {label.colour for label in labels}
    return next(c for c in itertools.chain(bright, map(voc_colour, itertools.count(1))) if c not in used)

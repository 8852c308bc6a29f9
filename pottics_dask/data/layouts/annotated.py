"""What the readers of shapes share: finding the images that a file names, and tables of class names."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from pottics_dask.data.dataset import SPLIT_NAMES, Sample, role
from pottics_dask.data.labels.encoding import VOID_NAMES, Encoding, Label
from pottics_dask.data.labels.masks import Labels
from pottics_dask.data.labels.tables import with_background
from pottics_dask.data.layouts.pairing import MASK_FOLDERS
from pottics_dask.data.names import Finder
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.errors import InputError
from pottics_dask.images.containers.entries import sanitise_name
from pottics_dask.io.source import Source
from pottics_dask.io.tree import Tree, fold

_QUPATH_SCENE = re.compile(r"(?:\.ome)?\.\w+ - ([^/]+)$")  # as in "x.lif - Series001"


def split_in(path: str) -> str | None:
    """The last word of a path that is the name of a split, as in instances_val2017.json."""
    roles = (role(word) for word in reversed(re.split(r"[\W_]+", path)))
    return next((name for name in roles if name in SPLIT_NAMES), None)


def is_wrapped(tree: Tree) -> bool:
    """Return whether one subdirectory contains all images, so that it is the dataset's directory."""
    return len(tree.folders) == 1 and all("/" in path for path in tree.images)


def class_table(names: Mapping[int, str]) -> Encoding:
    """Classes by their values, and `background` for what no shape covers."""
    labels = [Label(value, name=name) for value, name in sorted(names.items())]
    void = [label for label in labels if fold(label.name or "") in VOID_NAMES]
    table = Encoding.of([label for label in labels if label not in void], [Label(name=v.name) for v in void])
    return with_background(table, "background")


class ImageFinder:
    """Finds the images that annotation files name, often by a path on the machine that exported them."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._finder = Finder((path, path) for path in tree.images)

    def _find(self, named: str) -> list[str]:
        """A mask is often named as its image."""
        scene = _QUPATH_SCENE.sub(lambda match: f"_{sanitise_name(match[1])}", named)
        found = self._finder.find(named) or self._finder.find(scene)
        return [path for path in found if set(MASK_FOLDERS).isdisjoint(fold(path).split("/"))] or found

    def by_path(self, document: str, named: str, split: str | None = None) -> list[str]:
        named = named.replace("\\", "/")
        if beside := self.tree.find(posixpath.normpath(posixpath.join(posixpath.dirname(document), named))):
            return [beside]
        found = self._find(named)
        return [path for path in found if split_in(posixpath.dirname(path)) == split] or found

    def by_name(self, named: str, split: str | None = None) -> list[str]:
        """Ignores the folders in `named`, but never takes the image of another split."""
        name = re.split(r"[/\\]", named)[-1]
        found = self._find(name) or self._find(unquote(name))
        splits = {path: split_in(posixpath.dirname(path)) for path in found}
        own = [path for path in found if splits[path] == split]
        return own or [path for path in found if None in (split, splits[path])]

    def samples(
        self, document: str, entries: Sequence[tuple[str, Labels | None, str | None]]
    ) -> Iterator[Sample | DataProblem]:
        """A sample or a problem for each of a file's entries: the path that it gives, labels and a split."""
        by_path = [self.by_path(document, named, split) for named, _, split in entries]
        found = [
            paths or self.by_name(named, split)
            for paths, (named, _, split) in zip(by_path, entries, strict=True)
        ]
        uses = Counter(paths[0] for paths in found if len(paths) == 1)
        for sure, paths, (named, labels, split) in zip(by_path, found, entries, strict=True):
            if not sure and len(paths) == 1 and uses[paths[0]] > 1:  # it may be the other entry's image
                paths = []
            if len(paths) == 1:
                yield Sample(paths[0], self.tree.source(paths[0]), labels, split)
            else:
                yield DataProblem(
                    f"{named} (missing)", "missing image", self.miss(document, named, paths), split
                )

    def miss(self, document: str, named: str, found: Sequence[str]) -> str:
        cause = f"fits {len(found)} files ({listed(found, 3)})" if found else "is not"
        return (
            f"{self.tree.source(document)}: its image {named} {cause} below {self.tree}. "
            "Put it there, or correct its path."
        )


def separated(entries: Iterable[Sample | DataProblem]) -> tuple[list[Sample], list[DataProblem]]:
    entries = list(entries)
    return [e for e in entries if isinstance(e, Sample)], [e for e in entries if isinstance(e, DataProblem)]


def check_once_each(samples: list[Sample]) -> None:
    seen: dict[Source, Sample] = {}
    for sample in samples:
        first = seen.setdefault(sample.image, sample)
        if (
            first.labels
            and sample.labels
            and first.labels.source != sample.labels.source
            and first.split == sample.split
        ):
            raise InputError(
                f"{first.labels.source} and {sample.labels.source} both label {sample.image}. "
                "Give the path of one."
            )

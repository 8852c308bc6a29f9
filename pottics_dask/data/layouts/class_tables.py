"""Finding the class table of a dataset."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pottics_dask.data.dataset import SPLIT_NAMES, Dataset, role
from pottics_dask.data.labels.tables import read_table
from pottics_dask.io.listing import children
from pottics_dask.io.source import Source
from pottics_dask.io.text import read_lines, starts_like
from pottics_dask.io.tree import Tree, basename, fold, is_image, join

TOOL_TABLES = ("labelmap.txt", "label_colors.txt", "dataset_meta.json", "obj_class_to_machine_color.json")
TABLE_FILES = (
    *("classes.csv", "classes.tsv", "class_dict.csv", "_classes.csv", *TOOL_TABLES),
    *("classes.txt", "class_names.txt", "labels.txt", "id2label.json"),
)


def with_table(dataset: Dataset, *trees: Tree) -> Dataset:
    """The dataset with the nearest class table, in place of its layout's classes."""
    for sources in _places(dataset, trees):
        if sources := [source for source in sources if _is_table(source)]:
            return replace(dataset, table=read_table(*sources), documents=(*dataset.documents, *sources))
    return dataset


def has_tool_table(dataset: Dataset) -> bool:
    """Return whether a labelling tool wrote the class table. It names its empty canvas "background"."""
    return any(basename(str(source)) in (*TOOL_TABLES, "_classes.csv") for source in dataset.documents)


def _places(dataset: Dataset, trees: tuple[Tree, ...]) -> Iterator[list[Source]]:
    """Possible tables, nearest first: in the folders, in subfolders with samples, and above a split."""
    for tree in trees:
        yield _top(tree)
    files = [file for s in dataset if s.labels for file in (s.image, s.labels.source)]
    for tree in trees:
        inner: dict[str, list[Source]] = {}
        for folder, _, name in (path.rpartition("/") for path in tree.files):
            if folder and fold(name) in TABLE_FILES:
                inner.setdefault(folder, []).append(tree.source(f"{folder}/{name}"))
        yield [
            min(sources, key=lambda source: TABLE_FILES.index(fold(basename(str(source)))))
            for folder, sources in inner.items()
            if _holds(str(tree.source(folder)), files)
        ]
    for tree in trees:
        if role(basename(tree.location)) in SPLIT_NAMES:
            yield _top(shallow(join(tree.location, "..")))


def _top(tree: Tree) -> list[Source]:
    return [tree.source(path)] if (path := tree.find(*TABLE_FILES)) else []


def _holds(folder: str, files: list[Source]) -> bool:
    start = fold(folder.partition("::")[0]) + "/"
    return any(fold(str(file)).startswith(start) for file in files)


def _is_table(source: Source) -> bool:
    """Other files have these names too: a list of images and their tags, or a detection set's labels."""
    if fold(basename(str(source))) == "dataset_meta.json":
        return starts_like(source, '"label(s|_map)"')
    return not any(is_image(word) for line in read_lines(source)[:2] for word in re.split(r"[\s,;]", line))


def shallow(location: str) -> Tree:
    """The files directly in a folder. The user did not name it, so failing to list it is no error."""
    try:
        return Tree(location, tuple(sorted(children(location))))
    except OSError:
        return Tree(location, ())

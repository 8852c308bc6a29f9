"""Names of samples: making them unique, and finding them again from what people write in lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from pottics_dask.io.tree import fold, stem

Item = TypeVar("Item")


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]


def unique_names(paths: Sequence[str]) -> list[str]:
    """Relative paths without extensions that differ on any disk: x.jpg beside x.png becomes x_jpg."""
    safe = ["/".join(_parts(re.sub(r"^[A-Za-z]:", "", path))) or "image" for path in paths]
    stems = [stem(path) or "image" for path in safe]
    uses = Counter(map(fold, stems))
    taken = {key for key, count in uses.items() if count == 1}
    tries: Counter[str] = Counter()
    names = []
    for path, name in zip(safe, stems, strict=True):
        if uses[fold(name)] > 1:
            name = base = name + path[len(name) :].replace(".", "_")
            while fold(name) in taken:
                tries[fold(base)] += 1
                name = f"{base}_{tries[fold(base)] + 1}"
            taken.add(fold(name))
        names.append(name)
    return names


def _tails(path: str) -> Iterator[str]:
    parts = _parts(fold(path))
    return ("/".join(parts[start:]) for start in range(len(parts)))


class Finder(Generic[Item]):
    """Finds items by their paths, given with more or fewer folders, in any case, with any extension."""

    def __init__(self, items: Iterable[tuple[str, Item]]) -> None:
        self._exact: dict[str, list[Item]] = defaultdict(list)
        self._whole: dict[str, list[Item]] = defaultdict(list)
        self._tail: dict[str, list[Item]] = defaultdict(list)
        for path, item in items:
            for spelling in dict.fromkeys([path, stem(path)]):
                self._exact[spelling].append(item)
                for depth, tail in enumerate(_tails(spelling)):
                    (self._tail if depth else self._whole)[tail].append(item)

    def find(self, path: str) -> list[Item]:
        """The closest matches: none, one, or several where the path is ambiguous."""
        if path in self._exact:
            return self._exact[path]
        for dropped, tail in enumerate(_tails(path)):
            for key in (tail, stem(tail)):
                # Folders may be missing from one side, not from both: a/x is not b/x.
                if found := self._whole.get(key) or (None if dropped else self._tail.get(key)):
                    return found
        return []

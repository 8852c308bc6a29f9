"""Find the image that a mask belongs to, by the two files' paths."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pottics_dask.io.tree import fold, stem

_ROLE_WORD = re.compile(
    r"(?<![^-_. ])(masks?|labels?|gt|seg|segmentations?|annotations?|images?|imgs?)(?![^-_. ])|annot$",
    re.IGNORECASE,
)
_IMAGE_AFFIX = re.compile(r"[-_. ](image|img|rgb|sat)$|^(image|img)[-_. ]?(?=.)")
_LAST_WORD = re.compile(r"[-_. ][^\W\d_][^-_. ]*$")
_JOINT = re.compile(r"[-_. ]+|(?<=^mask)|(?<=^label)|(?<=^gt)|(?<=^seg)|(?=mask$)", re.IGNORECASE)

_Index = dict[str, dict[str, list[str]]]  # the paths of images, by a spelling of their name and by folder


class Match(NamedTuple):
    """The images that fit a mask best, and what else the mask's path says, such as a class."""

    images: list[str]
    folders: tuple[str, ...] = ()  # the mask's folders that the image's path lacks
    rest: str = ""  # of the mask's name, without the image's


def without_role(name: str) -> str:
    """A name without the words that only say what kind of file it is: `leaf_masks` gives `leaf`."""
    return _ROLE_WORD.sub("", name).strip("-_. ")


class Matcher:
    """Finds images, given as relative paths, for masks. An exact name wins over a similar one."""

    def __init__(self, images: Iterable[str]) -> None:
        places = [(path, *path.rpartition("/")[::2]) for path in images]
        self._endings: dict[str, set[str]] = defaultdict(set)
        for _, folder, name in places:
            self._endings[folder].add("".join(_LAST_WORD.findall(fold(stem(name)))))
        self._indexes: list[_Index] = [defaultdict(dict) for _ in range(5)]
        for path, folder, name in places:
            key = fold(stem(name))
            # A word that ends every name in a folder, as in 21_training, tells no image from another.
            bare = _LAST_WORD.sub("", key) if len(self._endings[folder]) == 1 else key
            forms = ({name}, {stem(name)}, {fold(name)}, {key}, {bare, _IMAGE_AFFIX.sub("", key)})
            for index, spellings in zip(self._indexes, forms, strict=True):
                for spelling in spellings:
                    index[spelling].setdefault(folder, []).append(path)

    def match(self, mask: str) -> Match:
        for index, name, folder, rest in self._attempts(mask):
            if name in index and (images := self._nearest(folder, index[name])):
                own = _folder_key(images[0].rpartition("/")[0])
                return Match(images, tuple(p for p in folder.split("/") if _folder_key(p) - own), rest)
        return Match([])

    def _attempts(self, mask: str) -> Iterator[tuple[_Index, str, str, str]]:
        exact_full, exact, full, folded, bare = self._indexes
        folder, _, file = mask.rpartition("/")
        name = stem(file)
        yield from ((index, name, folder, "") for index in (exact_full, exact))
        cuts = [(name, ""), *_cuts(unicodedata.normalize("NFC", name))]
        for indexes in ((full, folded), (bare,)):
            yield from ((index, fold(part), folder, rest) for part, rest in cuts for index in indexes)
        above, _, parent = folder.rpartition("/")  # as in masks/x/leaf.png
        yield from ((index, fold(parent), above, name) for index in (full, folded))

    def _nearest(self, folder: str, places: dict[str, list[str]]) -> list[str]:
        """Of the images of one name, those in the mask's folder. Either path may have further folders."""
        if folder in places or (folder and folder in self._endings):
            return places.get(folder, [])
        own = _folder_key(folder)
        gaps = {p: len(own ^ key) for p in places if own <= (key := _folder_key(p)) or key <= own}
        least = min(gaps.values(), default=0)
        return [path for place, gap in gaps.items() if gap == least for path in places[place]]


@functools.lru_cache(maxsize=4096)
def _folder_key(folder: str) -> frozenset[str]:
    return frozenset(without_role(part) for part in fold(folder).split("/")) - {""}


def _cuts(name: str) -> list[tuple[str, str]]:
    """Ways to cut a mask's name into an image's name and a word before or after it, the longest first.

    A bare number is no such word, or x_2.png would pass for the mask of x.jpg.
    """
    halves = [(name[: joint.start()], name[joint.end() :]) for joint in _JOINT.finditer(name)]
    cuts = [*reversed(halves), *((after, before) for before, after in halves)]
    return [(part, rest) for part, rest in cuts if part and re.match(r"\d*[^\W\d_]", rest)]

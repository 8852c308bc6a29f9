"""Samples, and the datasets that list them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, overload

import numpy as np

from pottics_dask.data.labels.class_masks import ClassMasks
from pottics_dask.data.labels.encoding import Encoding, Label
from pottics_dask.data.labels.masks import Labels, MaskFile, Supervision
from pottics_dask.data.labels.objects import OBJECTS, SEPARATE, ObjectMask, object_classes
from pottics_dask.data.labels.tables import parse_value
from pottics_dask.data.labels.weak import Tags
from pottics_dask.data.names import unique_names
from pottics_dask.data.problems import DataProblem
from pottics_dask.errors import InputError
from pottics_dask.images.axes import checked_axes
from pottics_dask.images.crops import Crop
from pottics_dask.io.sidecars import attach_sidecars
from pottics_dask.io.source import Source
from pottics_dask.io.tree import fold

_ROLES = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
READINGS = ("classes", OBJECTS, SEPARATE)
EMPTY_READINGS = ("background", "unlabelled")
SPLIT_NAMES = ("train", "val", "test", "trainval", *_ROLES)


def role(split: str) -> str:
    """The usual name of a split: `Validation` and `val2017` are both `val`."""
    name = fold(split).strip()
    bare = name.rstrip("0123456789_.")
    return _ROLES.get(bare, bare) if bare in SPLIT_NAMES else name


def words(given: Any) -> tuple[str, ...]:
    """Turn an option that takes one value or a list into a tuple of strings."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    things = [] if given is None else given if several else [given]
    return tuple(",".join(map(str, t)) if isinstance(t, tuple | list) else str(t) for t in things)


def _value(word: str) -> list[int]:
    return [] if (value := parse_value(word.strip())) is None else [value]


def _axes_by_mask(image: Any, mask: Any) -> str | None:
    """For arrays that do not name their axes."""
    own, other = (tuple(getattr(array, "shape", ())) for array in (image, mask))
    if not hasattr(image, "ndim") or hasattr(image, "dims"):
        return None
    if len(other) == 3 and other[2] > 4:  # too many for colours
        stacks = {"ZYX": own, "ZYXC": own[:3], "CZYX": own[1:], "ZCYX": own[:1] + own[2:]}
        return next((axes for axes, rest in stacks.items() if len(axes) == len(own) and rest == other), None)
    if len(own) != 3:
        return None
    if other[:2] == own[:2]:
        return "YXC" if own[2] > 4 else None
    return "CYX" if other[:2] == own[1:] else None


def _reread(labels: Labels, read_as: str, void: tuple[int, ...]) -> Labels:
    is_one_file = isinstance(labels, ClassMasks) and len(labels.files) == 1
    if read_as == "classes":
        return MaskFile(labels.source) if is_one_file else labels
    if not (is_one_file or isinstance(labels, MaskFile | ObjectMask)):
        raise InputError(f"{labels}: cannot be read as {read_as}. That takes one mask file for each image.")
    return ObjectMask(labels.source, read_as == SEPARATE, getattr(labels, "void", void))


@dataclass(frozen=True)
class Sample:
    """One image. `name` is unique in its dataset, and safe to write as DIR/<name>.png."""

    name: str
    image: Source
    labels: Labels | None = None
    split: str | None = None
    group: str | None = None

    @property
    def supervision(self) -> Supervision | None:
        return None if self.labels is None else self.labels.supervision

    @property
    def whole_name(self) -> str:
        """Its name, or for a window of a larger image, that image's."""
        return self.name.rpartition("@")[0] if isinstance(self.image, Crop) else self.name

    @property
    def is_weak(self) -> bool:
        return self.supervision in ("boxes", "tags")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Sequence[Sample]):
    """A list of images with their labels, as `open_dataset` and `Dataset.from_arrays` make it.

    No image is decoded until it is used. An integer index gives a `Sample`; a slice, a list or an array
    gives a smaller dataset with the same classes.

    Attributes
    ----------
    samples : tuple of Sample
    layout : str
        The form that the files were recognised as, such as "folders" or "COCO".
    splits : mapping of str to frozenset of str
        The names of the samples in each split.
    table : Encoding or None
        The classes that the layout or a class table declares.
    ignore : tuple of str
        The values, colours and class names that the user wants treated as unlabelled.
    problems, remarks : tuple of DataProblem
        The errors and notes that came up while listing, such as a mask without an image.
    documents : tuple of Source
        The class tables and split lists that were read.
    chosen : bool
        Whether the user picked these samples, so that all are used whatever their splits.
    whole : Dataset or None
        The dataset that this one was cut from.
    read_as : str or None
        What the user said the masks' values are; see `open_dataset`.
    empty_as : str or None
        How an image or a plane without any annotation is read; see `open_dataset`.
    """

    samples: tuple[Sample, ...]
    layout: str
    splits: Mapping[str, frozenset[str]] = field(default_factory=dict)
    table: Encoding | None = None
    ignore: tuple[str, ...] = ()
    problems: tuple[DataProblem, ...] = ()
    remarks: tuple[DataProblem, ...] = ()
    documents: tuple[Source, ...] = ()
    chosen: bool = False
    whole: "Dataset | None" = None
    read_as: str | None = None
    empty_as: str | None = None

    def __post_init__(self) -> None:
        if self.empty_as not in (None, *EMPTY_READINGS):
            raise InputError(f"empty_as is {self.empty_as!r}: expected one of {', '.join(EMPTY_READINGS)}.")

    @classmethod
    def from_arrays(
        cls,
        images: Iterable[Any],
        masks: Iterable[Any] | None = None,
        *,
        names: Iterable[str] | None = None,
        class_names: Sequence[str] | Mapping[int, str] | None = None,
        ignore: Any = None,
        groups: Iterable[Any] | None = None,
        tags: Iterable[Any] | None = None,
        read_as: str | None = None,
        axes: str | None = None,
        empty_as: str | None = None,
    ) -> "Dataset":
        """Make a dataset of images and masks in memory, or of their paths.

        Parameters
        ----------
        images : iterable of (H, W) or (H, W, channels) arrays, or of paths
        masks : iterable of (H, W) or (H, W, 3) arrays, of paths or of None, optional
            Class values or colours, one mask for each image.
        names : iterable of str, optional
            A name for each image, for messages and output files. They are numbered by default.
        class_names : list of str or dict of int to str, optional
            The name of each value. A list counts from 0.
        ignore, read_as, axes, empty_as : optional
            As in `open_dataset`. Without `axes`, a mask's shape tells where its image has its channels.
        groups : iterable, optional
            A key for each image. Images with the same key are never used to score each other.
        tags : iterable, optional
            For each image without a mask, the names or values of the classes that it holds.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> import numpy as np
        >>> Dataset.from_arrays([np.zeros((4, 4))], [np.eye(4, dtype=int)], class_names=["soil", "root"])
        <Dataset of 1 images, arrays layout>
        """
        images = list(images)
        columns: dict[str, list[Any]] = {}
        for title, given in (("masks", masks), ("names", names), ("groups", groups), ("tags", tags)):
            columns[title] = [None] * len(images) if given is None else list(given)
            if len(columns[title]) != len(images):
                raise InputError(
                    f"{len(images)} images but {len(columns[title])} {title}. Give one per image."
                )
        titles = unique_names([f"{i:05}" if n is None else str(n) for i, n in enumerate(columns["names"])])
        table = None
        if class_names is not None:
            pairs = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
            table = Encoding.of(Label(int(value), name=str(name)) for value, name in sorted(pairs))
        samples = []
        for name, image, mask, _, group, held in zip(titles, images, *columns.values(), strict=True):
            source = Source.of_photo(image, f"image {name}")
            source = source.with_axes(axes or source.axes or _axes_by_mask(image, mask))
            labels: Labels | None = None
            if mask is not None:
                labels = MaskFile(Source.of(mask, f"mask {name}"))
            elif held is not None:
                labels = Tags.of(source, name, words(held), table)
            samples.append(Sample(name, source, labels, group=None if group is None else str(group)))
        dataset = cls(tuple(samples), "arrays", table=table, ignore=words(ignore), empty_as=empty_as)
        return dataset.reading(read_as)

    def with_axes(self, axes: str | None) -> Self:
        """The same images, with their axes named; see `open_dataset`."""
        if not axes:
            return self
        checked_axes(axes)
        return replace(self, samples=tuple(replace(s, image=s.image.with_axes(axes)) for s in self))

    def with_sidecars(self) -> Self:
        """Return the same images, with world files and other sidecars among each one's `files`."""
        images = attach_sidecars(sample.image for sample in self)
        masks = iter(attach_sidecars(s.labels.source for s in self if isinstance(s.labels, MaskFile)))
        samples = []
        for sample, image in zip(self, images, strict=True):
            labels = sample.labels
            if isinstance(labels, MaskFile) and (mask := next(masks)) is not labels.source:
                labels = replace(labels, source=mask)
            is_unchanged = image is sample.image and labels is sample.labels
            samples.append(sample if is_unchanged else replace(sample, image=image, labels=labels))
        return replace(self, samples=tuple(samples))

    def reading(self, read_as: str | None) -> "Dataset":
        """The dataset with its masks' values read as classes or as objects; see `open_dataset`."""
        if read_as is None or read_as == self.read_as:
            return self
        if read_as not in READINGS:
            raise InputError(f"read_as is {read_as!r}. Give one of {', '.join(READINGS)}.")
        void = tuple(value for word in self.ignore for part in word.split(",") for value in _value(part))
        samples = tuple(replace(s, labels=s.labels and _reread(s.labels, read_as, void)) for s in self)
        dataset = replace(self, samples=samples, read_as=read_as)
        if read_as == "classes":
            return dataset
        names = tuple(word for word in self.ignore if not _value(word.partition(",")[0]))
        return replace(dataset, table=object_classes(read_as == SEPARATE), ignore=names)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | list[int] | np.ndarray) -> "Dataset": ...
    def __getitem__(self, index: Any) -> "Sample | Dataset":
        """Samples picked by a list or an array are all trained or scored on, whatever their splits."""
        if isinstance(index, slice):
            return self.subset(self.samples[index])
        if isinstance(index, list | tuple | np.ndarray):
            return replace(self.subset(self.samples[at] for at in np.arange(len(self))[index]), chosen=True)
        return self.samples[index]

    @property
    def shape(self) -> tuple[int]:
        """Makes scikit-learn cut folds by indexing, which keeps the class table."""
        return (len(self),)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} images, {self.layout} layout>"

    def _repr_html_(self) -> str:
        from pottics_dask.data.checks.preview import dataset_html

        return dataset_html(self)

    def subset(self, samples: Iterable[Sample]) -> "Dataset":
        """These samples, with the same classes, and with only their own problems."""
        return self._part(tuple(samples), ())

    def without(self, samples: Iterable[Sample]) -> "Dataset":
        """Drop these samples and their problems. The problems of unpaired files stay."""
        if not (names := {sample.name for sample in samples}):
            return self
        return replace(
            self,
            samples=tuple(sample for sample in self if sample.name not in names),
            splits={split: members - names for split, members in self.splits.items()},
            problems=tuple(problem for problem in self.problems if problem.name not in names),
            whole=self.whole or self,
        )

    def _part(self, samples: tuple[Sample, ...], splits: Sequence[str]) -> "Dataset":
        names = {sample.whole_name for sample in samples}
        return replace(
            self,
            samples=samples,
            splits={split: kept for split, members in self.splits.items() if (kept := members & names)},
            problems=tuple(
                p for p in self.problems if p.name is None or p.name in names or p.split in splits
            ),
            whole=self.whole or self,
        )

    def select(self, splits: Sequence[str], without: Sequence[str] = ()) -> "Dataset":
        """The samples of some splits, by their exact names, less those that are also in others."""
        names = self._members(splits) - self._members(without)
        return replace(self._part(tuple(s for s in self if s.whole_name in names), splits), chosen=True)

    def _members(self, splits: Iterable[str]) -> set[str]:
        return {name for split in splits for name in self.splits[split]}

    def splits_for(self, *roles: str) -> list[str]:
        return [split for split in self.splits if role(split) in roles]

    def training(self) -> "Dataset":
        """What to train on: the split that was asked for, or else the training split, without test images."""
        if self.chosen or not self.splits_for("train", "trainval", "val", "test"):
            return self
        test = self.splits_for("test")
        if train := self.splits_for("train") or self.splits_for("trainval"):
            if not (part := self.select(train, without=test)):
                raise InputError(f"The split {train[0]!r} has nothing to train on. Choose a --split.")
            return part
        for held in (self.splits_for("test", "val"), test):
            names = self._members(held)
            if rest := [s for s in self if s.whole_name not in names and s.labels is not None]:
                return replace(self.subset(rest), chosen=True)
        raise InputError("The only labelled images are test images. To train on them, pass --split test.")

    def testing(self) -> "Dataset":
        """What to score on: the split that was asked for, or else a labelled test or validation split.

        Images that have only boxes or tags are left out.
        """
        masked = self.without(sample for sample in self if sample.is_weak)
        if not self.chosen:
            for held in ("test", "val"):
                part = masked.select(masked.splits_for(held))
                if any(sample.labels is not None for sample in part):
                    return part
        return masked

    def files(self) -> list[str]:
        """The path or URL of every input file, those of the other splits included."""
        sources = list(self.documents)
        for sample in self.whole or self:
            sources += sample.image.files
            if sample.labels is not None:
                sources += [
                    *sample.labels.source.files,
                    getattr(sample.labels, "objects", None) or sample.image,
                ]
            if isinstance(sample.labels, ClassMasks):
                sources += [source for _, source in sample.labels.files]
        return list(dict.fromkeys(source.location for source in sources if isinstance(source.location, str)))

"""The index that `paint` writes beside its manifest, which identifies the image of each mask."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from pottics_dask.data.dataset import Sample
from pottics_dask.data.image_identity import ImageIdentity, ImageProbe
from pottics_dask.data.problems import DataProblem
from pottics_dask.errors import InputError
from pottics_dask.io.source import JoinedFiles, Source
from pottics_dask.io.text import expecting, read_json
from pottics_dask.io.tree import Tree, basename, join, stem

MANIFEST = "painted-manifest.csv"
INDEX = "painted-images.json"
_VERSION = 1
_JOIN_FIELDS = ("time_count", "slice_count", "channel_names", "pattern")


@dataclass(frozen=True)
class ImageRecord:
    """The image that a mask was painted on.

    Attributes
    ----------
    files : tuple of str
        Paths relative to the labels directory, or URLs. The manifest lists the first. The others are its
        companions, or with `join` the other parts.
    image_name, axes : str or None
        As in `Source`.
    join : mapping or None
        The fields of a `JoinedFiles`, and the image name of each part.
    identity : ImageIdentity or None
        None for a manifest row that the index lacks, as in a directory of release 0.2.0.
    """

    files: tuple[str, ...]
    image_name: str | None = None
    axes: str | None = None
    join: Mapping[str, Any] | None = None
    identity: ImageIdentity | None = None

    @classmethod
    def from_source(cls, source: Source, format_path: Callable[[Source], str]) -> "ImageRecord":
        """Return a record without identity. `format_path` returns the entry of `files` for one file."""
        if not isinstance(source, JoinedFiles):
            return cls(tuple(map(format_path, source.files)), source.image_name, source.axes)
        fields = {name: getattr(source, name) for name in _JOIN_FIELDS}
        fields["image_names"] = [part.image_name for part in source.parts]
        return cls(tuple(map(format_path, source.parts)), None, source.axes, fields)

    @property
    def address(self) -> tuple[tuple[str, ...], tuple[str | None, ...]]:
        """The files and image names, which distinguish the image from the others on a disk."""
        if self.join:
            return self.files, tuple(self.join["image_names"])
        return self.files[:1], (self.image_name,)

    def with_manifest_path(self, path: str) -> "ImageRecord":
        """Return the record with the `path` of its manifest row, which a user may have edited."""
        return replace(self, files=(path, *self.files[1:]))

    def make_source(self, directory: str) -> Source:
        """Return the image's source, given the path or URL of the labels `directory`."""
        first, *others = files = [Source(join(directory, file)) for file in self.files]
        if not self.join:
            return replace(first, axes=self.axes, image_name=self.image_name, companions=tuple(others))
        fields = {name: self.join[name] for name in _JOIN_FIELDS}
        fields["channel_names"] = tuple(fields["channel_names"])
        parts = tuple(map(Source.with_image_name, files, self.join["image_names"]))
        return JoinedFiles(first.location, axes=self.axes, parts=parts, **fields)


def read_index(source: Source) -> dict[str, ImageRecord]:
    """Return the records of an index file by mask path."""
    document = read_json(source)
    with expecting("index of painted images", source):
        if document["version"] > _VERSION:
            raise InputError(
                f"{source}: has version {document['version']}, expected {_VERSION}. Upgrade pottics_dask."
            )
        return {
            mask: ImageRecord(
                (entry["files"][0], *entry["files"][1:]),
                entry["image_name"],
                entry["axes"],
                entry["join"],
                entry["identity"] and ImageIdentity(**entry["identity"]),
            )
            for mask, entry in document["masks"].items()
        }


def encode_index(records: Mapping[str, ImageRecord]) -> bytes:
    """Return the content of an index file for `records`, which are keyed by mask path."""
    masks = {mask: asdict(record) for mask, record in records.items()}
    return json.dumps({"version": _VERSION, "masks": masks}, indent=1).encode()


def has_index(tree: Tree, manifest_path: str) -> bool:
    """Return whether `manifest_path` is the manifest of a painted directory with an index."""
    return basename(manifest_path) == MANIFEST and tree.find(INDEX) is not None


def restore_samples(
    tree: Tree, rows: Sequence[Mapping[str, str]], samples: Sequence[Sample]
) -> tuple[list[Sample], list[DataProblem]]:
    """Give each sample of a manifest its recorded files, image name and axes, and verify its content.

    Returns
    -------
    samples : list of Sample
        Without those whose image differs from the one that was painted. Their names are still paths.
    problems : list of DataProblem
        One for each of those.
    """
    records, restored, problems = read_index(tree.source(INDEX)), [], []
    for row, sample in zip(rows, samples, strict=True):
        if not (record := records.get(row.get("mask", ""))):
            restored.append(sample)
            continue
        image = record.with_manifest_path(row["image"]).make_source(tree.location)
        if record.identity and has_changed(image, record.identity):
            message = (
                f"{image}: differs from the image that {row['mask']} was painted on. Restore the image, or "
                "open it with paint() and the same `labels`, which offers to copy the strokes to it."
            )
            problems.append(DataProblem(row["mask"], "changed image", message))
        else:
            name = image.file_name
            if image.image_name is not None:
                name = f"{stem(name)}_{image.image_name}{name[len(stem(name)) :]}"
            restored.append(replace(sample, name=name, image=image))
    return restored, problems


def list_detached_masks(tree: Tree, rows: Sequence[Mapping[str, str]]) -> tuple[DataProblem, ...]:
    """Return a remark for each mask that the index has, and the manifest's `rows` do not."""
    listed_masks = {row.get("mask") for row in rows}
    message = "{}: is not used, because its image {} was replaced or is missing."
    return tuple(
        DataProblem(None, "detached mask", message.format(tree.source(mask), record.files[0]))
        for mask, record in read_index(tree.source(INDEX)).items()
        if mask not in listed_masks
    )


def has_changed(image: Source, identity: ImageIdentity) -> bool:
    """Return whether `image` is readable and has other content than `identity` describes."""
    try:
        return not ImageProbe(image).matches(identity, image.axes)
    except (InputError, OSError):  # the dataset check reports an unreadable image
        return False

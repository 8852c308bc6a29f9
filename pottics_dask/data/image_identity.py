"""Recognise an image by its content after it was renamed, moved, copied or converted without loss."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from pottics_dask.images import LazyImage, Window, open_image
from pottics_dask.io import listing
from pottics_dask.io.source import Source, array_digest, is_zarr

MAX_HASHED_VALUES = 2**25  # a larger image is hashed in sampled windows
MAX_HASHED_BYTES = 2**26  # a larger file has no `file_digest`
MAX_WINDOW_DIGESTS = 16


@dataclass(frozen=True)
class ImageIdentity:
    """Digests of an image, and the status of its files when they were computed.

    Attributes
    ----------
    pixel_digest : str
        Of the shape and the stored values: all of them, or a sample of a large image.
    window_digests : mapping of str to str
        Of labelled windows of a large image, which the sample may miss, by "plane top left bottom right".
    file_digest : str
        Of the bytes of a small file, or empty. Unlike `pixel_digest`, it does not depend on the JPEG decoder.
    file_tag, file_size, file_time
        As in `ImageProbe.status`.
    """

    pixel_digest: str
    window_digests: Mapping[str, str] = field(default_factory=dict)
    file_digest: str = ""
    file_tag: str = ""
    file_size: int = 0
    file_time: float = 0.0


class ImageProbe:
    """Computes the digests of one image on demand, each at most once.

    Parameters
    ----------
    source : Source
    image : LazyImage, optional
        The image of `source`, if it is already open.
    """

    def __init__(self, source: Source, image: LazyImage | None = None) -> None:
        self.source, self._open_image = source, image

    @cached_property
    def image(self) -> LazyImage:
        return (self._open_image or open_image(self.source)).without_decoding()

    @cached_property
    def status(self) -> listing.Status:
        """The combined status of the files. It is zero if their bytes do not determine the pixels."""
        locations = [file.location for file in self.source.files]
        if all(isinstance(x, str) and not is_zarr(x) and x[-4:].lower() != ".vrt" for x in locations):
            is_file = all(not file.path or file.path.is_file() for file in self.source.files)
            statuses = listing.statuses(locations)
            if is_file and statuses.keys() == set(locations):
                sizes, written, changed, tags = zip(*map(statuses.__getitem__, locations), strict=True)
                image_names = [part.image_name for part in getattr(self.source, "parts", [self.source])]
                tag = hashlib.sha256(repr((tags, image_names)).encode()).hexdigest()
                return listing.Status(sum(sizes), max(written), max(changed), tag if all(tags) else "")
        return listing.Status(0, 0, 0, "")

    @cached_property
    def file_digest(self) -> str:
        return self.source.digest() if 0 < self.status.size <= MAX_HASHED_BYTES else ""

    @cached_property
    def pixel_digest(self) -> str:
        image = self.image
        windows = [(None, plane) for plane in range(image.planes)] if self._is_hashed_whole else None
        digests = [
            array_digest(image.read(window, 1, plane)) for window, plane in windows or image.sample_windows()
        ]
        return hashlib.sha256(repr((image.shape, image.planes, digests)).encode()).hexdigest()

    @property
    def _is_hashed_whole(self) -> bool:
        value_count = math.prod(self.image.shape) * self.image.planes * self.image.channels
        return self.image.is_small or value_count <= MAX_HASHED_VALUES

    def compute_identity(self) -> ImageIdentity:
        """Return the identity without window digests."""
        return self.update_status(ImageIdentity(self.pixel_digest))

    def update_status(self, identity: ImageIdentity) -> ImageIdentity:
        """Return `identity`, which must match the image, with the current status of its files."""
        size, time, _, tag = self.status
        if tag and tag == identity.file_tag:
            return identity
        return replace(identity, file_digest=self.file_digest, file_tag=tag, file_size=size, file_time=time)

    def add_windows(self, identity: ImageIdentity, windows: Iterable[tuple[int, Window]]) -> ImageIdentity:
        """Add digests of labelled (plane, window) pairs of a large image, up to `MAX_WINDOW_DIGESTS`."""
        digests = dict(identity.window_digests)
        for plane, (rows, columns) in () if self._is_hashed_whole else windows:
            key = f"{plane} {rows.start} {columns.start} {rows.stop} {columns.stop}"
            if key not in digests and len(digests) < MAX_WINDOW_DIGESTS:
                digests[key] = self._hash_window(key)
        return replace(identity, window_digests=digests)

    def matches(self, identity: ImageIdentity, axes: str | None) -> bool:
        """Return whether the image has `identity`, which was computed with `axes`.

        Raises InputError if the image cannot be read.
        """
        if axes == self.source.axes:
            if identity.file_tag and identity.file_tag == self.status.tag:
                return True
            has_same_size = identity.file_digest and identity.file_size == self.status.size
            if has_same_size and identity.file_digest == self.file_digest:
                return True
        return identity.pixel_digest == self.pixel_digest and all(
            self._hash_window(key) == digest for key, digest in identity.window_digests.items()
        )

    def _hash_window(self, key: str) -> str:
        plane, top, left, bottom, right = map(int, key.split())
        return array_digest(self.image.read((slice(top, bottom), slice(left, right)), 1, plane))

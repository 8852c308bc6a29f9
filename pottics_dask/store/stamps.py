"""Outputs carry a stamp: a hash of their inputs. It tells ours from the user's, and new from stale."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image, PngImagePlugin

from pottics_dask.images import writers
from pottics_dask.io import files
from pottics_dask.io.removal import remove_path

_KEYWORD = b"pottics"
_EARLIER = 3  # versions of a file with a sidecar that are still known as ours
_AFTER_HEADER = 33  # where a PNG's first chunk ends


def read_stamp(location: str) -> str | None:
    """The stamp of a file that is as we wrote it.

    It is empty for a file that is the user's, or was edited. It is None where nothing would be lost: the file
    is missing, empty, or one of ours that is damaged.
    """
    try:
        return next((read(location) for suffix, read in _READERS.items() if location.endswith(suffix)), "")
    except FileNotFoundError:  # after any other error the file may be the user's
        return None
    except IsADirectoryError:
        return ""


def remove_output(location: str) -> None:
    """Remove an output, and the sidecar file of its stamp if it has one."""
    remove_path(location)
    files.remove(_sidecar(location))


def can_be_stamped(location: str) -> bool:
    return location.endswith(tuple(_READERS))


def write_png(location: str, picture: bytes | np.ndarray, stamp: str) -> None:
    """Write a PNG, given as one or as pixels."""
    if isinstance(picture, np.ndarray):
        Image.fromarray(picture).save(buffer := io.BytesIO(), "PNG", compress_level=1)
        picture = buffer.getvalue()
    files.write(location, _stamped(picture, stamp))


def _stamped(png: bytes, stamp: str) -> bytes:
    """Some editors keep text chunks, so ours also holds a checksum of the rest of the file."""
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"tEXt", _KEYWORD, f"\0{stamp} {zlib.crc32(png)}".encode())
    return png[:_AFTER_HEADER] + chunk.getvalue() + png[_AFTER_HEADER:]


def _png_stamp(location: str) -> str | None:
    data = files.read(location)
    if not (found := re.match(b"(.{4})tEXt" + _KEYWORD + rb"\0(\w+) ", data[_AFTER_HEADER:128], re.DOTALL)):
        return "" if data else None
    stamp, end = found[2].decode(), _AFTER_HEADER + 12 + int.from_bytes(found[1])
    if data == _stamped(data[:_AFTER_HEADER] + data[end:], stamp):
        return stamp
    try:
        PngImagePlugin.PngImageFile(io.BytesIO(data)).verify()
    except (OSError, SyntaxError):
        return None
    return ""


def _npz_stamp(location: str) -> str | None:
    with files.opened(location) as file:
        try:
            archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            return "" if file.seek(0, io.SEEK_END) else None
    match archive.comment.split():
        case [keyword, stamp, *checksum] if keyword == _KEYWORD:  # release 0.2 wrote no checksum
            return stamp.decode() if checksum in ([], [_compute_archive_checksum(archive)]) else ""
    return ""


def _compute_archive_checksum(archive: zipfile.ZipFile) -> bytes:
    """Zip tools keep the comment when they add or replace an entry, so the comment covers the entries."""
    return b"%08x" % zlib.crc32(repr([(entry.filename, entry.CRC) for entry in archive.infolist()]).encode())


def write_with_sidecar(location: str, pieces: Iterable[bytes], stamp: str) -> None:
    """Write a file whose format has no field for a stamp, such as CSV. A hidden sidecar file stores that.

    It is written first and keeps the last checksums, so that a kill cannot leave a file that seems edited.
    """
    checksum = hashlib.sha256()
    with files.created(location) as file:
        for piece in pieces:
            checksum.update(piece)
            file.write(piece)
        lines = [*_sidecar_lines(location)[-_EARLIER:], f"{checksum.hexdigest()} {stamp}"]
        files.write(_sidecar(location), "\n".join(lines).encode())


def has_sidecar(location: str) -> bool:
    """Return whether `write_with_sidecar` has ever written this file."""
    return bool(_sidecar_lines(location))


def _read_sidecar_stamp(location: str) -> str | None:
    with files.opened(location) as file:
        if not (start := file.read(1)):
            return None
        if not (lines := _sidecar_lines(location)):
            return ""
        checksum = hashlib.sha256(start)
        while piece := file.read(2**20):
            checksum.update(piece)
    return dict(line.partition(" ")[::2] for line in lines).get(checksum.hexdigest(), "")


def _sidecar(location: str) -> str:
    folder, slash, name = location.rpartition("/")
    return f"{folder}{slash}.{name}.stamp"


def _sidecar_lines(location: str) -> list[str]:
    try:
        return files.read(_sidecar(location)).decode(errors="replace").splitlines()
    except FileNotFoundError:
        return []


def _container_stamp(location: str) -> str | None:
    return (writers.read_zarr_stamp if location.endswith(".zarr") else writers.read_tiff_stamp)(location)


_READERS = {
    ".tif": _container_stamp,
    ".zarr": _container_stamp,
    ".png": _png_stamp,
    ".npz": _npz_stamp,
    ".csv": _read_sidecar_stamp,
    ".geojson": _read_sidecar_stamp,
    ".nii.gz": _read_sidecar_stamp,
    ".mrc": _read_sidecar_stamp,
}


@dataclass(frozen=True)
class Pieces:
    """An array too large to hold, as consecutive pieces of its rows."""

    shape: tuple[int, ...]
    dtype: type
    pieces: Iterable[np.ndarray]


def write_npz(location: str, arrays: Mapping[str, np.ndarray | Pieces], stamp: str) -> None:
    with (
        files.created(location) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                header = {"descr": np.dtype(array.dtype).str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(entry, header)
                for piece in array.pieces if isinstance(array, Pieces) else [array]:
                    entry.write(piece.astype(array.dtype, copy=False).tobytes())
        archive.comment = b" ".join([_KEYWORD, stamp.encode(), _compute_archive_checksum(archive)])

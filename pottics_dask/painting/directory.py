"""The labels directory. It is an ordinary dataset: a manifest, a class table and masks."""

import contextlib
import csv
import io
import itertools
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from pottics_dask.data import Source
from pottics_dask.data.layouts.manifest import COLUMNS
from pottics_dask.data.layouts.painted import INDEX, MANIFEST, ImageRecord, encode_index, read_index
from pottics_dask.errors import InputError
from pottics_dask.io import files
from pottics_dask.io.source import array_digest, is_url
from pottics_dask.io.text import read_rows
from pottics_dask.io.tree import fold
from pottics_dask.painting.classes import ClassTable

TABLE = "dataset_meta.json"  # not a CSV file, in which a spreadsheet would run a name such as =A1
_OWNER = ".painter"


class AnnotationDirectory:
    """Reads a labels directory. Changes stay in memory until `acquire` is called.

    Only the latest instance to acquire a directory may write there, so that an older widget cannot
    overwrite its work.

    Attributes
    ----------
    path : Path
    classes : ClassTable
    records : dict of str to ImageRecord
        By mask path, relative to `path`.
    detached : set of str
        The masks that are kept but not listed in the manifest, because their images were replaced.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        if is_url(absolute_path := files.absolute(location)):
            raise InputError("`labels` must be a path on the kernel's machine, not a URL.")
        files.require_writable(absolute_path, folder=True)
        self.path, self._token = Path(absolute_path), uuid.uuid4().hex.encode()
        self._is_acquired = False
        self._contents = self._read_metadata()  # as last read or written
        self._saved_state: object = None
        self._new_paths: list[Path] = []
        self._unsaved_arrays: dict[Path, np.ndarray] = {}
        self._reserved_masks: set[str] = set()
        if not self._contents.keys() & {MANIFEST, INDEX} and any(self.path.glob("[!.]*")):
            raise InputError(
                f"{self.path}: contains files that paint() did not write. Pass a new directory as `labels`. "
                "To start from existing masks, pass open_dataset(...) as `images`."
            )
        indexed = read_index(Source.of(self.path / INDEX)) if INDEX in self._contents else {}
        self.records = {
            mask: indexed.get(mask, ImageRecord((image,))).with_manifest_path(image)
            for image, mask in self._read_manifest()
        }
        self.detached = {mask for mask in indexed if mask not in self.records and (self.path / mask).exists()}
        self.records |= {mask: indexed[mask] for mask in sorted(self.detached)}
        self._reserved_masks.update(map(fold, self.records))
        table = Source.of(self.path / TABLE) if self.records or TABLE in self._contents else None
        self.classes = ClassTable(table, lambda content: self._write_file(TABLE, content))

    @contextlib.contextmanager
    def acquire(self) -> Iterator[None]:
        """Take write access and save the changes. If the block fails, restore the previous state."""
        previous, existed = self._read_metadata(), self.path.exists()
        if previous | {_OWNER: b""} != self._contents | {_OWNER: b""}:
            raise InputError(f"{self.path}: was modified while paint() opened it. Run paint() again.")
        try:
            files.write(str(self.path / _OWNER), self._token)
            self._is_acquired = True
            self.save()
            self._write_file(TABLE, self.classes.encode())
            yield
        except BaseException:
            self._is_acquired = False
            self._restore_files(previous, existed)
            raise

    @property
    def access_error(self) -> str:
        """Why this instance may not write, or an empty string."""
        with contextlib.suppress(OSError):
            if (self.path / _OWNER).read_bytes() == self._token:
                return ""
        return f"{self.path} was removed, or opened again. Run paint() again."

    def require_access(self) -> None:
        if error := self.access_error:
            raise InputError(f"Not saved: {error}")

    def describe_source(self, source: Source) -> ImageRecord:
        """Return a record without identity. Paths are relative, so that a project can be moved as a whole."""
        return ImageRecord.from_source(source, self._format_path)

    def reserve_mask(self, name: str, suffix: str) -> str:
        """Return a mask path that no record, file or earlier call uses."""
        paths = (f"masks/{name}{f'_{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
        mask = next(p for p in paths if fold(p) not in self._reserved_masks and not (self.path / p).exists())
        self._reserved_masks.add(fold(mask))
        self._new_paths.append(self.path / mask)
        return mask

    def attach(self, mask: str, record: ImageRecord, source: Source) -> None:
        """List a mask with its image at the next `save`. An array is copied, since training needs a file."""
        if not isinstance(source.location, str) and not (path := self.path / record.files[0]).exists():
            self._unsaved_arrays[path] = source.location
        self.records[mask] = record
        self.detached.discard(mask)

    def save(self) -> None:
        """Write the index and then the manifest, so that a row is never read without its identity."""
        self.require_access()
        if self._saved_state == (state := (dict(self.records), set(self.detached))):
            return
        for path, array in list(self._unsaved_arrays.items()):
            self._new_paths.append(path)
            with files.created(str(path)) as file:
                np.save(file, array)
            del self._unsaved_arrays[path]
        rows = [(record.files[0], mask) for mask, record in self.records.items() if mask not in self.detached]
        csv.writer(text := io.StringIO()).writerows([("image", "mask"), *rows])
        self._write_file(INDEX, encode_index(self.records))
        self._write_file(MANIFEST, text.getvalue().encode())
        self._saved_state = state

    def _write_file(self, name: str, content: bytes) -> None:
        if self._is_acquired and self._contents.get(name) != content:
            self.require_access()
            files.write(str(self.path / name), content, durable=True)
            self._contents[name] = content

    def _read_metadata(self) -> dict[str, bytes]:
        paths = (self.path / name for name in (TABLE, INDEX, MANIFEST, _OWNER))
        return {path.name: path.read_bytes() for path in paths if path.exists()}

    def _read_manifest(self) -> list[tuple[str, str]]:
        if MANIFEST not in self._contents:
            return []
        rows = read_rows(Source.of(self.path / MANIFEST), COLUMNS, "image")
        if rows is None or any(row.keys() != {"image", "mask"} for _, row in rows):
            raise InputError(f"{self.path / MANIFEST}: each row must have exactly an image and a mask.")
        return [(row["image"], row["mask"]) for _, row in rows]

    def _restore_files(self, previous: Mapping[str, bytes], existed: bool) -> None:
        """Remove the new files first, which frees the space that a full disk lacked."""
        for path in self._new_paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        current = self._read_metadata()
        for name in current.keys() - previous.keys():
            files.remove(str(self.path / name))
        for name, content in previous.items():
            if current.get(name) != content:
                files.write(str(self.path / name), content, durable=True)
        for parent in (parent for path in self._new_paths for parent in path.parents):
            if self.path in parent.parents:
                with contextlib.suppress(OSError):  # not empty
                    parent.rmdir()
        if not existed:
            with contextlib.suppress(OSError):
                self.path.rmdir()

    def _format_path(self, file: Source) -> str:
        if not isinstance(file.location, str):
            return f"images/{array_digest(file.location)[:16]}.npy"
        if file.path is None or file.path.drive != self.path.drive:
            return file.file_name
        return Path(os.path.relpath(file.path, self.path)).as_posix()

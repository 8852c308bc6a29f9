"""Whole files, by path or fsspec URL, that are never seen half written.

Every path is literal. fsspec's `rm`, `cat`, `copy`, `get` and `put` expand `[`, `*` and `?` as patterns, so
only its methods for a single file are called.
"""

import contextlib
import os
import posixpath
import re
import shutil
import time
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any

from pottics_dask.errors import InputError, is_ours
from pottics_dask.io.source import Source, file_system, is_url, redact
from pottics_dask.io.temporary import create_temporary_directory, create_token, name_write_errors

_CONFLICT_WAITS = 0.1, 0.5, 2, 5  # seconds


def absolute(location: str | os.PathLike[str]) -> str:
    """A form of `location` that means the same in a worker's working folder, with forward slashes."""
    whole = str(Source.of(location).location)
    return (whole if is_url(whole) else whole.replace(os.sep, "/")).rstrip("/")


def opened(location: str) -> IO[bytes]:
    if not is_url(location):
        return Path(location).open("rb")
    with remote(location) as (system, path):
        return system.open(path, "rb")


def read(location: str) -> bytes:
    if not is_url(location):
        return Path(location).read_bytes()
    with remote(location) as (system, path):
        return system.cat_file(path)


def write(location: str, data: bytes, *, replace: bool = True, durable: bool = False) -> None:
    """Without `replace`, the first of two writers wins and the other gets FileExistsError.

    A `durable` file is on the disk before it takes the old one's place, so that a power cut leaves either.
    A local file that is replaced keeps its permissions.
    """
    if is_url(location):
        _upload(location, replace, data)
        return
    with _renamed(Path(location), replace) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def created(location: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A file that appears when the block ends well."""
    return _uploaded(location) if is_url(location) else _renamed(Path(location), True)


def remove(location: str) -> None:
    """A file that is gone already is no error."""
    with contextlib.suppress(FileNotFoundError):
        if not is_url(location):
            Path(location).unlink()
            return
        with remote(location) as (system, path):
            system.rm_file(path)


def draft_name() -> str:
    return f".{create_token()}.partial"


def is_draft(path: str) -> bool:
    return bool(re.search(r"(^|/)\.[0-9a-f]{32}\.partial(/|$)", path))


def require_writable(location: str, *, folder: bool = False) -> None:
    """Refuse a destination before the work that would be lost on it."""
    if is_url(location):
        if location.startswith(("zip:", "tar:", "http:", "https:")):
            raise InputError(f"{redact(location)}: cannot be written. Give a folder or an object store.")
        _resolve(location)
        return
    target = Path(location)
    if target.exists() and target.is_dir() != folder:
        raise InputError(f"{target}: is {'not ' * folder}a folder. Give another name.")
    parent = next(path for path in [target] * folder + list(target.parents) if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(
            f"{target}: cannot be written, as {parent} is not a writable folder. Give another place."
        )


def _resolve(url: str) -> tuple[Any, str]:
    try:
        return file_system(url)
    except (ValueError, ImportError) as error:  # an unknown protocol, or one whose package is missing
        raise InputError(redact(f"{url}: {error}")) from None


@contextlib.contextmanager
def remote(url: str) -> Iterator[tuple[Any, str]]:
    """A URL's file system and path. Whatever goes wrong with them becomes an OSError that names the URL."""
    system, path = _resolve(url)
    try:
        yield system, path
    except Exception as error:  # each file system has errors of its own
        if is_ours(error):
            raise
        kind = type(error) if type(error) in (FileNotFoundError, FileExistsError) else OSError
        raise kind(redact(f"{url}: {type(error).__name__}: {error}")) from None


@contextlib.contextmanager
def stage_upload(url: str) -> Iterator[Path]:
    """Provide a local temporary directory in which to build the output for `url`."""
    with (
        create_temporary_directory() as directory,
        name_write_errors(directory, f"{redact(url)} (staged in {directory.parent})"),
    ):
        yield directory


def upload_file(path: Path, url: str) -> None:
    """Copy the local file `path` to `url`, atomically."""
    _upload(url, True, path)


@contextlib.contextmanager
def _uploaded(url: str) -> Iterator[IO[bytes]]:
    with stage_upload(url) as directory:
        draft = directory / "draft"
        with draft.open("wb") as file:  # closed before the upload, or Windows would not open it again
            yield file
        upload_file(draft, url)


def _upload(url: str, replace: bool, content: bytes | Path) -> None:
    with remote(url) as (system, path):
        # Object stores, which fsspec drives asynchronously, publish whole objects. Others need a draft.
        folder = posixpath.dirname(path)
        draft = path if system.async_impl else f"{folder}/{draft_name()}"
        if draft != path:
            system.makedirs(folder, exist_ok=True)
        if isinstance(content, Path):
            system.put_file(str(content), draft)
        elif replace or draft != path:
            system.pipe_file(draft, content)
        else:
            _create_object(system, path, content)
        if draft != path and not replace and system.exists(path):
            system.rm_file(draft)
            raise FileExistsError(path)
        if draft != path:
            _move_file(system, draft, path)


def _move_file(system: Any, source_path: str, target_path: str) -> None:
    """A file system's own `mv` is a literal, atomic rename. The inherited one expands patterns."""
    from fsspec import AbstractFileSystem

    if type(system).mv is AbstractFileSystem.mv:
        system.cp_file(source_path, target_path)
        system.rm_file(source_path)
    else:
        system.mv(source_path, target_path)


def _create_object(system: Any, path: str, content: bytes) -> None:
    """Write an object unless it exists. s3fs understands only AWS's own way of saying that it does."""
    for wait in (*_CONFLICT_WAITS, None):
        try:
            system.pipe_file(path, content, mode="create")
            return
        except OSError as error:
            reply = getattr(error.__cause__, "response", {})
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status == HTTPStatus.CONFLICT and wait is not None:  # another write of it is under way
                time.sleep(wait)
            elif status == HTTPStatus.PRECONDITION_FAILED:
                raise FileExistsError(path) from None
            elif status == HTTPStatus.NOT_IMPLEMENTED:
                break
            else:
                raise
    # The server has no conditional writes. Two writers may now both succeed, each with a whole object.
    if system.exists(path):
        raise FileExistsError(path)
    system.pipe_file(path, content)


@contextlib.contextmanager
def _renamed(target: Path, replace: bool) -> Iterator[IO[bytes]]:
    draft = target.with_name(draft_name())
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        replacing = replace and target.exists()
        mode = 0o600 if replacing else 0o666  # private until it has the old file's permissions
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            yield file
        if replacing:
            _copy_permissions(target, draft)
        if not replace:
            with contextlib.suppress(OSError):  # taken, or a file system without hard links
                os.link(draft, target)
                return
            if target.exists():
                raise FileExistsError(target)
        draft.replace(target)
    except OSError as error:
        error.filename, error.filename2 = str(target), None
        raise
    finally:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    """As far as the file system has any, and this user may set them."""
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
    with contextlib.suppress(OSError):
        shutil.copymode(old, new)

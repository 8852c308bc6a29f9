"""Zip archives on any file system. Each is opened once, and only the members that are read are fetched."""

import functools
import shutil
import tempfile
import threading
from typing import Any

MAX_MEMBER = 10**9  # bytes; a member is unpacked into memory
_READ_AHEAD = 1 << 16  # s3fs would fetch 50 MB beyond every read
_VERSION = ("size", "mtime", "ino", "ETag", "etag", "LastModified", "Last-Modified", "CRC")
_opening = threading.RLock()


class TooLargeError(Exception):
    """A member that is not unpacked. The message does not name it."""


def open_archive(system: Any, path: str) -> Any:
    """The file system inside the zip at `path`. It is opened anew only if the file has changed."""
    info = system.info(path)
    if info["type"] != "file":
        raise OSError("it is no ordinary file")
    with _opening:
        return _open(system, path, tuple(str(info.get(key)) for key in _VERSION))


@functools.lru_cache(maxsize=4)
def _open(system: Any, path: str, version: tuple[str, ...]) -> Any:
    import fsspec

    file = system.open(path, "rb", block_size=_READ_AHEAD, cache_type="readahead")
    try:
        file.seek(1)
        file.read(1)
    except ValueError:  # a web server that sends only whole files
        file = tempfile.TemporaryFile()  # noqa: SIM115
        with system.open(path, "rb", block_size=0) as stream:
            shutil.copyfileobj(stream, file)
    return fsspec.filesystem("zip", fo=file)


def read_member(archive: Any, path: str, count: int | None = None) -> bytes:
    """A member's bytes, or only the first `count`."""
    size = archive.size(path)
    if count is None and size > MAX_MEMBER:
        raise TooLargeError(
            f"unpacks to {size / 10**6:,.0f} MB, over the limit of {MAX_MEMBER // 10**6:,} MB for a file in "
            "a zip. Unpack the archive."
        )
    with archive.open(path) as member:
        return member.read(size + 1 if count is None else count)

"""Temporary names that identify their process, so that a later run can remove what a killed one left."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_DIRECTORY_NAME = re.compile(r"pottics-([0-9a-f]{32})")


def create_token() -> str:
    """Return 32 unique hexadecimal digits: 8 for the host, 8 for the process ID, and 16 random ones."""
    return f"{_get_host_id()}{os.getpid():08x}{secrets.token_hex(8)}"


def is_orphaned(token: str) -> bool:
    """Return whether `token` was created on this host by a process that has ended."""
    import psutil

    if token[:8] != _get_host_id():
        return False
    try:
        return psutil.Process(int(token[8:16], 16)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@contextlib.contextmanager
def create_temporary_directory(parent: str | None = None) -> Iterator[Path]:
    """Create a private directory in `parent`, by default the system's, and remove it on exit."""
    directory = Path(parent or tempfile.gettempdir(), f"pottics-{create_token()}")
    directory.mkdir(mode=0o700, parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_orphaned_directories(parent: str | None = None) -> None:
    """Remove the directories that `create_temporary_directory` created in `parent` for killed processes."""
    for path in Path(parent or tempfile.gettempdir()).glob("pottics-*"):
        if (match := _DIRECTORY_NAME.fullmatch(path.name)) and is_orphaned(match[1]):
            shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def name_write_errors(directory: Path, destination: str) -> Iterator[None]:
    """Report `destination` as the file of a system error, such as a full disk, in temporary `directory`."""
    try:
        yield
    except OSError as error:
        if error.errno and Path(str(error.filename or directory)).is_relative_to(directory):
            error.filename, error.filename2 = destination, None
        raise


@functools.cache
def _get_host_id() -> str:
    """Containers can share a host name without sharing process IDs, so Linux's PID namespace is included."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition(":")[2]
    return hashlib.sha256(f"{platform.node()} {namespace}".encode()).hexdigest()[:8]

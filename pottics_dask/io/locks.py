"""An advisory lock on a local directory, which the system releases if its process is killed."""

import contextlib
import os
import sys
from collections.abc import Iterator

from pottics_dask.io.source import is_url


@contextlib.contextmanager
def lock_directory(location: str) -> Iterator[None]:
    """Exclude the other processes that lock `location`. The lock is not reentrant.

    Nothing is locked for a URL, for a missing directory, or where the file system has no `flock`.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32" and not is_url(location):
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(location, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield

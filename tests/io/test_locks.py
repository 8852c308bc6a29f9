import os

import pytest

from pottics_dask.io.locks import lock_directory

fcntl = pytest.importorskip("fcntl")


def test_directory_is_locked_until_exit(tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    with lock_directory(str(tmp_path)), pytest.raises(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(descriptor)

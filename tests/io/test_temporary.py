import os
import subprocess
import sys
import tempfile

import pytest

from pottics_dask.execution.resources import Resources
from pottics_dask.io import files
from pottics_dask.io.removal import remove_abandoned_drafts
from pottics_dask.io.temporary import create_temporary_directory, create_token


@pytest.fixture(scope="module")
def orphaned_token():
    process = subprocess.Popen([sys.executable, "-S", "-c", ""])
    process.wait()
    return f"{create_token()[:8]}{process.pid:08x}{'0' * 16}"


def test_next_run_removes_only_orphaned_temporary_directories(tmp_path, monkeypatch, orphaned_token):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    foreign_names = {"pottics-results", f"pottics-00000000{orphaned_token[8:]}"}
    for name in (f"pottics-{orphaned_token}", *foreign_names):
        (tmp_path / name / "worker").mkdir(parents=True)
    with create_temporary_directory() as active_directory, Resources("store", 0).start([]):
        assert {path.name for path in tmp_path.iterdir()} == {active_directory.name, *foreign_names}


def test_only_abandoned_drafts_are_removed(tmp_path, orphaned_token):
    (tmp_path / f".{orphaned_token}.partial/new").mkdir(parents=True)
    expired_name, active_names = f".{'a' * 32}.partial", {files.draft_name(), f".{'b' * 32}.partial"}
    for name in (expired_name, "mask.png", *active_names):
        (tmp_path / name).touch()
    for name in (expired_name, "mask.png"):
        os.utime(tmp_path / name, (1, 1))
    remove_abandoned_drafts([str(tmp_path), str(tmp_path / "missing")])
    assert {path.name for path in tmp_path.iterdir()} == {"mask.png", *active_names}

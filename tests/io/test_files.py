import os
import sys

import pytest

from pottics_dask.io import files


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_permissions_and_its_draft_is_private(tmp_path, mode):
    files.write(str(path := tmp_path / "model"), b"old")
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(mode)
    with files.created(str(path)) as draft:
        assert os.fstat(draft.fileno()).st_mode & 0o777 == 0o600
        draft.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_a_file_is_closed_before_it_is_uploaded(monkeypatch):
    upload, closed = files._upload, []
    monkeypatch.setattr(files, "_upload", lambda *call: closed.append(draft.closed) or upload(*call))
    with files.created("memory://uploads/file") as draft:
        draft.write(b"whole")
    assert (closed, files.read("memory://uploads/file")) == ([True], b"whole")


def test_a_mistake_in_code_is_not_blamed_on_the_server(monkeypatch):
    monkeypatch.setattr(files, "_resolve", lambda url: (None, "file"))
    with pytest.raises(AttributeError):
        files.read("memory://file")
    with pytest.raises(OSError, match="memory://file: ValueError: refused"), files.remote("memory://file"):
        raise ValueError("refused")

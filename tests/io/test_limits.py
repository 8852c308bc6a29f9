"""Odd folders and oversized text get a quick refusal, or a bounded cost."""

import os
import zipfile

import pytest

from pottics_dask.errors import InputError
from pottics_dask.io import archives, text
from pottics_dask.io.source import Source
from pottics_dask.io.tree import Tree


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("x")


def test_an_unreadable_subfolder_fails_alone(tmp_path, monkeypatch):
    touch(tmp_path, "a/1.png", "a/locked/2.png")
    (tmp_path / "loop").symlink_to("loop")
    scandir = os.scandir

    def guarded(path):  # permissions would not stop root
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        tree = Tree.scan(str(tmp_path))
        with pytest.raises(InputError, match="cannot be listed"):
            Tree.scan(str(tmp_path / "a/locked"))
    assert tree.files == ("a/1.png", "loop")
    assert "a/locked: cannot be listed (Permission denied)" in tree.unreadable["a/locked"]
    assert list(tree.folder("a").unreadable) == ["locked"]


def test_folders_linked_to_each_other_are_listed_once(tmp_path):
    files = [f"{at}/x.png" for at in range(10)]
    touch(tmp_path, "beside.png", *(f"set/{file}" for file in files))
    for at in range(10):
        (tmp_path / f"set/{at}/up").symlink_to(tmp_path)
        for other in range(10):
            (tmp_path / f"set/{at}/to{other}").symlink_to(f"../{other}")
    assert Tree.scan(str(tmp_path / "set")).files == tuple(files)
    assert len(Tree.scan(str(tmp_path / "set/0")).files) == 10


def test_a_folder_may_have_several_names(tmp_path):
    touch(tmp_path, "raw/x.png")
    (tmp_path / "images").symlink_to("raw")
    assert Tree.scan(str(tmp_path)).files == ("images/x.png", "raw/x.png")


def test_links_that_double_at_each_level_are_refused(tmp_path):
    for at in range(30):
        (tmp_path / str(at)).mkdir()
        for name in "ab":
            (tmp_path / f"{at}/{name}").symlink_to(f"../{at + 1}")
    with pytest.raises(InputError, match="over 100 ways"):
        Tree.scan(str(tmp_path))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(pipe := tmp_path / "b.zip")
    for read in (Source.digest, text.peek, text.read_text):
        with pytest.raises(InputError, match="is a pipe"):
            read(Source.of(pipe))
    with pytest.raises(InputError, match="no ordinary file"):
        Tree.scan(f"zip://::{pipe}")


def test_zip_bombs_are_not_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "a,b\n" * 3_000_000)
    source = Source(f"zip://a.csv::{tmp_path}/a.zip")
    assert text.peek(source, 3) == "a,b"
    for read in (text.read_text, text.read_json, text.read_xml):
        with pytest.raises(InputError, match="over 100 times its size"):
            read(source)
    monkeypatch.setattr(archives, "MAX_MEMBER", 10**7)
    with pytest.raises(InputError, match=r"a\.csv.*over the limit of 10 MB"):
        source.digest()


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (text.read_json, b"[" * 500_000, "nested too deeply"),
        (text.read_json, b"1" * 5000, "not valid JSON"),
        (text.read_json, '"é"'.encode("cp1252"), "not UTF-8"),
        (text.read_yaml, b"[" * 5000, "nested too deeply"),
        (text.read_yaml, b"a: 1\n" * 300_000, "over 1 MB"),
        (text.read_yaml, b"a: [1", "not valid YAML"),
        (text.read_xml, b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        (text.read_lines, b"\n" * 1_000_001, "over 1,000,000 lines"),
        (text.read_lines, "a".encode("utf-16-le"), "not UTF-8"),
        (lambda s: text.read_rows(s, {"a": "a"}, "a"), b'a,note\n1,"5 inch\n2,\n', "line 2: a quotation"),
    ],
    ids=range(10),
)
def test_text_past_a_limit(tmp_path, read, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(Source.of(tmp_path / "file"))

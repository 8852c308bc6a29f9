"""A table beside a dataset is read or refused by name, and never passed over."""

import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pottics_dask.data import open_dataset
from pottics_dask.errors import InputError
from pottics_dask.io import text

MANIFEST = "image,mask,split,note\nimages/0.png,masks/0.png,train,é\nimages/1.png,masks/1.png,test,\n"


@pytest.fixture
def pairs(folder, stripes):
    return folder.pairs(stripes(0, 1), stripes(1, 0))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.csv", MANIFEST),
        ("data.txt", MANIFEST.replace(",", "\t")),
        ("folds.csv", "ID;Split\n0;Train\n1;Test"),
        ("folds.csv", "filename,label,split\n0.png,cat,train\n1.png,dog,test"),
        ("test.csv", "image\n1.png"),
        ("data.csv", MANIFEST.replace("images/", "C:\\me\\images\\").replace("masks/", "/home/me/masks/")),
        ("data.csv", MANIFEST.replace("images/", "old/")),
    ],
)
def test_test_images_do_not_train(pairs, name, content):
    pairs.write(name, content)
    assert not pairs.errors()
    assert [sample.image.path for sample in open_dataset(pairs.root).training()] == [
        pairs.root / "images/0.png"
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (MANIFEST.encode("cp1252"), "not UTF-8"),
        (MANIFEST.encode("utf-16"), "not UTF-8"),
        ("image,split\n0.png,train\n1.png,test".encode("utf-16"), "not UTF-8"),
        (MANIFEST.partition("\n")[2], "no header"),
        (MANIFEST.replace("é", '"5 inch'), "quotation mark"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_refused(pairs, content, cause):
    pairs.write("data.csv", content)
    with pytest.raises(InputError, match=f"data.csv.*{cause}"):
        open_dataset(pairs.root)


def test_lists_split_a_manifest_that_has_no_splits(pairs):
    pairs.write("data.csv", MANIFEST.replace("split", "other"))
    pairs.write("test.txt", "1.png")
    assert [sample.name for sample in open_dataset(pairs.root).training()] == ["0"]


def test_a_workbook_is_refused(pairs):
    with zipfile.ZipFile(pairs.root / "data.xlsx", "w") as workbook:
        workbook.writestr("xl/sharedStrings.xml", "<sst><si><t>1.png</t></si><si><t>test</t></si></sst>")
    with pytest.raises(InputError, match=r"data\.xlsx.*CSV UTF-8"):
        open_dataset(pairs.root)


def test_only_the_start_of_another_table_is_read(pairs, monkeypatch):
    pairs.write("sizes.csv", "image,label,µm\n0.png,cat,3\n".encode("cp1252"))
    monkeypatch.setattr(text, "_read_bytes", None)
    assert open_dataset(pairs.root).layout == "folders"


def test_unusual_splits_are_not_silent(pairs):
    for typed, meant in (("trian", "train"), ("tset", "test"), ("tran", "train")):
        pairs.write("data.csv", MANIFEST.replace("test", typed))
        assert f"the split '{typed}'. Correct it to '{meant}'" in pairs.errors()
    for typed, place in (("west", "the split 'west'"), ("", "no split")):
        pairs.write("data.csv", MANIFEST.replace("test", typed))
        assert f"1 labelled images are in {place}" in pairs.remarks()


def test_a_missing_image_is_not_replaced_by_its_mask(pairs):
    pairs.write("data.csv", MANIFEST)
    (pairs.root / "images/0.png").unlink()
    assert "images/0.png: no such file" in pairs.errors()


class Unlisted(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(403)

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize("query", ["", "?signature=x"])
def test_a_manifest_in_a_folder_that_cannot_be_listed(pairs, query):
    pytest.importorskip("aiohttp")
    pairs.write("data.csv", MANIFEST)
    pairs.write("classes.txt", "soil\nleaf")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Unlisted, directory=pairs.root.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            dataset = open_dataset(f"http://127.0.0.1:{server.server_port}/set/data.csv{query}")
            encoding, labels = pairs.labels(dataset)
        finally:
            server.shutdown()
    assert encoding.names == ("soil", "leaf") and len(labels) == 2

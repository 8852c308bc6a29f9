"""Bytes are counted at a server on loopback."""

import io
import re
import threading
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from pottics_dask.io.tree import Tree

pytest.importorskip("aiohttp")


class Handler(BaseHTTPRequestHandler):
    """One file at every path, which is also all that s3fs needs of a bucket."""

    def do_HEAD(self):
        data = self.server.data
        asked = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        part = data[int(asked[1]) : int(asked[2]) + 1] if asked else data
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(part)))
        self.send_header("ETag", f'"{zlib.crc32(data[-999:])}"')
        self.end_headers()
        return part

    def do_GET(self):
        part = self.do_HEAD()
        self.server.sent += len(part)
        self.wfile.write(part)

    def log_message(self, *arguments):
        pass


def packed(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sent = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("scheme", "ranges"), [("http", True), ("http", False), pytest.param("s3", True, marks=pytest.mark.slow)]
)
def test_an_archive_is_opened_once(server, monkeypatch, scheme, ranges):
    import fsspec

    rng = np.random.default_rng(0)
    members = {f"{at:02}.png": rng.bytes(50_000) for at in range(100)}
    server.data, server.ranges = packed(members), ranges
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "x", "secret": "x"})
    url = "zip://::" + ("s3://bucket" if scheme == "s3" else endpoint) + "/data.zip"
    tree = Tree.scan(url)
    for name in tree.files[::10]:
        with tree.source(name).open() as file:
            assert file.read() == members[name]
    assert server.sent < (1_000_000 if ranges else 2.1 * len(server.data))
    server.data = packed({"new.png": b"x"})
    assert Tree.scan(url).files == ("new.png",)

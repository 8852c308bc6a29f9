"""Against moto's S3 server on loopback, which can be made to answer as other servers do."""

import contextlib
import gzip
import itertools
import json
import logging
import pickle
import threading
from collections import Counter
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
from PIL import Image

from pottics_dask import Segmenter
from pottics_dask.execution import cluster
from pottics_dask.images import open_image, rasters, writers
from pottics_dask.io import files
from pottics_dask.pipeline import segmentation
from pottics_dask.pipeline.prediction import forms

pytestmark = pytest.mark.slow

PAGE = 3  # keys in a listing
LOGIN = "typed:SE/CRET@"
BUCKETS = (f"bucket{number}" for number in itertools.count())


class Server:
    """Moto, behind a door that notes every request, fails some, and keeps listings short."""

    def __init__(self):
        moto = pytest.importorskip("moto.server")
        self.application = moto.create_backend_app("s3")
        self.requests, self.fails, self.sent = [], lambda request: None, Counter()

    def __call__(self, environment, respond):
        if "list-type=2" in environment["QUERY_STRING"] and "max-keys" not in environment["QUERY_STRING"]:
            environment["QUERY_STRING"] += f"&max-keys={PAGE}"
        key = environment["HTTP_AUTHORIZATION"].partition("Credential=")[2].partition("/")[0]
        request = (
            f"{key} {environment['REQUEST_METHOD']} {environment['PATH_INFO']}?{environment['QUERY_STRING']}"
        )
        if "HTTP_IF_NONE_MATCH" in environment:
            request += " unless it exists"
        self.requests.append(request)
        if failure := self.fails(request):
            environment["wsgi.input"].read(int(environment.get("CONTENT_LENGTH") or 0))
            respond(failure, [("Content-Type", "application/xml")])
            return [f"<Error><Code>{failure[4:]}</Code><Message>{failure[4:]}</Message></Error>".encode()]
        body = b"".join(self.application(environment, respond))
        self.sent[environment["PATH_INFO"].rpartition("/")[2]] += len(body)
        return [body]


@pytest.fixture
def s3(use_s3, folder):
    """The server, with a new `bucket` that holds the working folder."""
    s3fs, serving = pytest.importorskip("s3fs"), pytest.importorskip("werkzeug.serving")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    listener = serving.make_server("127.0.0.1", 0, server, threaded=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    use_s3(listener.port)
    server.bucket, server.system = next(BUCKETS), s3fs.S3FileSystem(use_listings_cache=False)
    server.system.mkdir(server.bucket)
    server.system.put(f"{folder}/", server.bucket, recursive=True)
    server.requests.clear()
    yield server
    listener.shutdown()


def objects(s3, folder):
    root = f"{s3.bucket}/{folder}/"
    paths = [path for path in s3.system.find(root) if "/." not in path]
    return {path.removeprefix(root): s3.system.cat_file(path) for path in paths}


def point_job_at(url, workers=0):
    places = {name: f'"{url}/{name}"' for name in ("model", "store", "photos", "out", "scenes")}
    Path("job.toml").write_text(
        "workers = {workers}\nmodel = {model}\nstore = {store}\n[reprocess]\nsource = {photos}\nout = {out}\n"
        "[retrain]\nlabels = {scenes}".format(workers=workers, **places)
    )


def test_rewriting_zarr_with_brackets_keeps_other_objects(s3):
    mask = np.eye(8, dtype=np.uint8)
    for name, stamp in (("img1", "first"), ("img[1]", "second"), ("img[1]", "third")):
        layer = writers.Layer(mask * len(stamp), values=[0])
        writers.write_zarr(f"s3://{s3.bucket}/{name}.zarr", layer, open_image(mask), stamp)
    stamps = [writers.read_zarr_stamp(f"s3://{s3.bucket}/{name}.zarr") for name in ("img1", "img[1]")]
    assert stamps == ["first", "third"]


def test_everything_may_be_in_a_bucket(s3, job, pottics, masks, model_file):
    url = f"s3://{s3.bucket}"
    assert (
        pottics(f"train {url}/scenes --model {url}/new --store {url}/store --config quick.toml --workers 0")[
            0
        ]
        == 0
    )
    assert s3.system.cat_file(f"{s3.bucket}/new") == model_file.read_bytes()
    point_job_at(url)
    assert (len(job()["done"]), objects(s3, "out")) == (4, masks)
    assert any("continuation-token" in request for request in s3.requests)

    s3.system.copy(f"{s3.bucket}/photos/test_001.png", f"{s3.bucket}/photos/test_000.png")
    for index in range(8):
        s3.system.copy(f"{s3.bucket}/photos/test_002.png", f"{s3.bucket}/photos/new [{index}].png")
    assert len(job()["done"]) == 9
    assert objects(s3, "out")["test_000.png"] == masks["test_001.png"]
    s3.requests.clear()
    assert job()["reused"] == 12
    assert [request for request in s3.requests if ".png?" in request] == []

    assert pottics(f"gc --store {url}/store --keep 1")[0] == 0
    stages = json.loads(pottics(f"status --store {url}/store --json")[1])["stages"]
    assert stages["proposals"]["files"] == 12 + 3  # the training's, and those of the photos that are left
    assert pottics(f"export {url}/out --out {url}/labels.zarr")[0] == 0
    files.write("mask.png", masks["test_003.png"])
    assert np.array_equal(dask.array.from_zarr(f"{url}/labels.zarr")[-1].compute(), Image.open("mask.png"))
    assert "is an input" in pottics(f"predict model {url}/photos --out {url}/photos --overwrite")[2]


def test_keys_in_a_url_are_used_and_go_nowhere_else(s3, pottics, masks, monkeypatch, caplog):
    sent, submit, compute = [], cluster.Cluster._submit, cluster.Cluster._bag
    monkeypatch.setattr(
        cluster.Cluster, "_submit", lambda self, *call: sent.append(call) or submit(self, *call)
    )
    monkeypatch.setattr(
        cluster.Cluster, "_bag", lambda self, *call: sent.append(call) or compute(self, *call)
    )
    s3.system.pipe_file(f"{s3.bucket}/photos/bad.png", b"no image")
    s3.requests.clear()
    point_job_at(f"s3://{LOGIN}{s3.bucket}", workers=1)
    status, out, err = pottics("reprocess job.toml")
    assert {request.split()[0] for request in s3.requests} == {"typed"}
    outputs = objects(s3, "out")
    assert b"SE/CRET" not in outputs["quality.csv"]
    assert (status, outputs) == (1, masks | {"quality.csv": outputs["quality.csv"]})
    graphs, stored = pickle.dumps(sent), objects(s3, "store")
    assert b"photos/bad.png" in graphs
    texts = [graphs, *map(unzipped, stored.values()), (out + err + caplog.text).encode()]
    assert not any(b"CRET" in text for text in texts)


def unzipped(data):
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def test_passing_errors_are_retried_and_lasting_ones_named(s3, job, pottics, masks):
    point_job_at(f"s3://{s3.bucket}")
    s3.fails = lambda request: "403 AccessDenied" if "PUT" in request and "out/test_002" in request else None
    status, _, err = pottics("reprocess job.toml")
    assert (status, list(objects(s3, "out"))) == (2, ["quality.csv", "test_000.png", "test_001.png"])
    assert "out/test_002.png" in err and "AccessDenied" in err
    failures = itertools.cycle(["503 SlowDown", *[None] * 6, "500 InternalError", *[None] * 6])
    s3.fails = lambda request: next(failures)
    summary = job()
    s3.fails = lambda request: None
    assert (summary["done"], objects(s3, "out")) == (["test_002", "test_003"], masks)


def test_a_mask_that_cannot_be_read_is_not_taken_for_missing(s3, pottics):
    s3.system.pipe_file(f"{s3.bucket}/out/test_000.png", theirs := Path("photos/test_000.png").read_bytes())
    s3.fails = lambda request: "403 AccessDenied" if f"GET /{s3.bucket}/out/" in request else None
    status = pottics(f"predict model photos --out s3://{s3.bucket}/out --workers 0")[0]
    s3.fails = lambda request: None
    assert (status, objects(s3, "out")) == (2, {"test_000.png": theirs})


def test_the_first_of_two_writers_wins(s3):
    files.write(url := f"s3://{s3.bucket}/record", b"first", replace=False)
    with pytest.raises(FileExistsError):
        files.write(url, b"second", replace=False)
    assert files.read(url) == b"first"


@pytest.mark.parametrize(
    ("replies", "existing", "expected"),
    [
        (["412 PreconditionFailed"], b"first", b"first"),  # MinIO names no condition
        (["409 ConditionalRequestConflict"] * 2, None, b"second"),  # AWS, while another write is under way
        (["409 ConditionalRequestConflict"], b"first", b"first"),
        (["501 NotImplemented"] * 9, None, b"second"),  # Backblaze
        (["501 NotImplemented"] * 9, b"first", b"first"),
    ],
)
def test_each_servers_reply_to_an_exclusive_write(s3, replies, existing, expected):
    url, replies = f"s3://{s3.bucket}/record", iter(replies)
    if existing:
        files.write(url, existing)
    s3.fails = lambda request: next(replies, None) if request.endswith("unless it exists") else None
    with pytest.raises(FileExistsError) if existing else contextlib.nullcontext():
        files.write(url, b"second", replace=False)
    assert files.read(url) == expected


def test_a_conflict_that_never_ends_is_named(s3, monkeypatch):
    monkeypatch.setattr(files, "_CONFLICT_WAITS", (0, 0))
    s3.fails = lambda request: "409 ConditionalRequestConflict"
    with pytest.raises(OSError, match=r"record.*ConditionalRequestConflict"):
        files.write(f"s3://{s3.bucket}/record", b"", replace=False)
    assert len(s3.requests) == 3


@pytest.mark.parametrize("kind", ["tiff", "zarr"])
def test_a_large_image_is_written_whole_and_read_by_window(s3, kind):
    url, values = f"s3://{s3.bucket}/a.{kind}", np.random.default_rng(0).integers(0, 256, (1100, 1100), "u1")
    for stamp in ("old", "new"):
        getattr(writers, f"write_{kind}")(url, writers.Layer(values), open_image(values), stamp)
    assert getattr(writers, f"read_{kind}_stamp")(url) == "new"
    image = open_image(url)
    s3.requests.clear()
    assert (image.read(np.s_[600:700, 600:700])[..., 0] == values[600:700, 600:700]).all()
    assert sum(" GET " in request for request in s3.requests) == 1


def test_a_large_image_is_fetched_under_twice_and_then_not_again(s3, with_network, monkeypatch):
    monkeypatch.setattr(forms, "_LARGE", 10**5)
    monkeypatch.setattr(segmentation, "_BLOCK", 1024)
    image = np.random.default_rng(0).integers(256, size=(1100, 2048, 3), dtype=np.uint8)
    tifffile.imwrite("slide.tif", image, tile=(128, 128), compression="zlib")
    s3.system.put("slide.tif", f"{s3.bucket}/slide.tif")
    model = Segmenter(store=f"s3://{s3.bucket}/store", workers=0, verbose=False)
    model.model_, places = with_network(), (f"s3://{s3.bucket}/slide.tif", f"s3://{s3.bucket}/out")
    s3.sent.clear()
    assert model.write_masks(*places, extras=["overlays"], format="zarr").written == ("slide",)
    assert 1 <= s3.sent.pop("slide.tif") / Path("slide.tif").stat().st_size < 2
    assert model.write_masks(*places, extras=["overlays"], format="zarr").up_to_date == ("slide",)
    assert s3.sent["slide.tif"] == 0
    assert (open_image(f"{places[1]}/slide.zarr").read()[..., 0] == model.predict(image)).mean() >= 0.9999


def test_training_on_a_large_image_fetches_little_but_its_labelled_windows(s3, quick, monkeypatch):
    for name, value in ("_LARGE", 200**2), ("_LARGE_PHOTO", 200**2), ("_SIDES", (128,)):
        monkeypatch.setattr(rasters, name, value)
    # Windows of a regular pattern would be near-duplicates, which cannot score each other.
    truth = np.random.default_rng(1).integers(2, size=(128, 128), dtype=np.uint8).repeat(32, 0).repeat(32, 1)
    image, mask = np.random.default_rng(0).integers(100, size=truth.shape, dtype=np.uint8), truth * 0 + 255
    for corner in (0, 1024, 3072):
        window = (slice(corner, corner + 128),) * 2
        mask[window] = truth[window]
    for kind, array in ("images", image + 150 * truth), ("masks", mask):
        tifffile.imwrite(f"{kind}.tif", array, tile=(128, 128), compression="zlib")
    s3.system.put("images.tif", f"{s3.bucket}/set/images/slide.tif")
    s3.system.put("masks.tif", f"{s3.bucket}/set/masks/slide_mask.tif")
    s3.sent.clear()
    model = Segmenter(workers=0, **quick).fit(f"s3://{s3.bucket}/set")
    assert model.validation_.mean_iou > 0.7
    assert 0 < s3.sent["slide.tif"] < Path("images.tif").stat().st_size / 25

import pickle

import pytest

from pottics_dask.data import Source
from pottics_dask.io import credentials


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(credentials, "_logins", {})
    monkeypatch.setattr(credentials, "_queries", {})


@pytest.mark.parametrize(
    "url",
    [
        "ftp://me:secret@host.invalid:21/a@2x.png",
        "https://secret@host.invalid/a.png",
        "https://me:secret@host.invalid/a.png?signature=secret&to=a@b",
        "zip://a.png::sftp://me:se%40secret@host.invalid/all.zip",
    ],
)
def test_a_secret_is_not_in_what_travels_but_comes_back_for_fsspec(url):
    source = Source(url)
    assert b"secret" not in pickle.dumps(source)
    assert credentials.attach(source.location) == (url, {})


@pytest.mark.parametrize(
    "url", ["abfs://box@account.invalid/a", "http://host.invalid:80/a@2x.png", "s3://b/a:b@c"]
)
def test_an_address_is_left_alone(url):
    assert Source(url).location == url


def test_each_place_in_a_bucket_keeps_its_own_keys():
    images, masks = Source("s3://reader:se/cr@et@bucket/images"), Source("s3://writer:a%2Bb@bucket/masks")
    assert credentials.attach(f"{images}/a.png") == (
        "s3://bucket/images/a.png",
        {"key": "reader", "secret": "se/cr@et"},
    )
    assert credentials.attach(f"zip://::{masks}/a.zip")[1] == {"s3": {"key": "writer", "secret": "a+b"}}


def test_a_secret_key_that_starts_like_a_port_is_taken_out():
    url = "s3://key:7/secret@bucket/images"
    assert Source(url).location == credentials.redact(url) == "s3://bucket/images"
    assert credentials.attach("s3://bucket/images")[1] == {"key": "key", "secret": "7/secret"}


def test_files_that_differ_only_in_their_queries_stay_apart():
    assert Source("https://host.invalid/get?id=1") != Source("https://host.invalid/get?id=2")

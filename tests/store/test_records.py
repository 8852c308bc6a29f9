import errno
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import zarr

from pottics_dask.io import files
from pottics_dask.store import Key, Store, digest


@dataclass(frozen=True)
class Inner:
    values: np.ndarray


@dataclass(frozen=True)
class Record:
    parts: tuple[Inner, ...]
    empty: np.ndarray
    absent: Inner | None
    text: str
    number: float


KEY = Key.of("stage", 1)
RECORD = Record((Inner(np.arange(50)), Inner(np.zeros((2, 3), bool))), np.zeros((0, 4)), None, "é", 0.1)


def never():
    raise AssertionError("computed again")


@pytest.mark.parametrize("url", [False, True])
def test_a_record_comes_back_whole_without_being_computed(tmp_path, url):
    store = Store(f"memory://{tmp_path.name}" if url else str(tmp_path))
    store.remember(KEY, Record, lambda: RECORD)
    found = store.remember(KEY, Record, never)
    assert digest(found) == digest(RECORD)
    assert (found.absent, found.text, found.number, found.empty.shape) == (None, "é", 0.1, (0, 4))


def test_a_record_is_one_file_that_zarr_opens(tmp_path):
    store = Store(str(tmp_path))
    store.remember(KEY, Record, lambda: RECORD)
    assert [str(path) for path in tmp_path.rglob("*") if path.is_file()] == [store.path(KEY)]
    with zarr.storage.ZipStore(store.path(KEY)) as archive:
        assert zarr.open_group(archive, mode="r")["parts.0.values"][:].tolist() == list(range(50))


def test_no_damage_gives_a_wrong_record(tmp_path):
    store, record = Store(str(tmp_path)), Inner(np.arange(1, 50))
    store.remember(KEY, Inner, lambda: record)
    path, rng = Path(store.path(KEY)), np.random.default_rng(0)
    whole = path.read_bytes()
    damaged = [whole[:length] for length in (0, 10, len(whole) // 2, len(whole) - 1)]
    for at in rng.integers(len(whole), size=150):
        damaged.append(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
    for data in damaged:
        path.write_bytes(data)
        assert digest(store.remember(KEY, Inner, lambda: record)) == digest(record)
        assert digest(store.remember(KEY, Inner, never)) == digest(record)


@pytest.mark.parametrize("hard_links", [True, False])
def test_the_first_of_two_writers_wins(tmp_path, monkeypatch, hard_links):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no hard links")

    def slow():
        store.remember(KEY, Inner, lambda: Inner(np.array([1])))
        return Inner(np.array([2]))

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    store = Store(str(tmp_path))
    assert store.remember(KEY, Inner, slow).values.tolist() == [1]


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    files.write(str(tmp_path / "file"), b"old")
    with pytest.raises(KeyboardInterrupt), files.created(str(tmp_path / "file")) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_keys_tell_apart_what_differs():
    array = np.arange(6)
    values = [array, array.reshape(2, 3), array.astype(float), array[::-1], Inner(array), 1, "1", None]
    assert len(set(map(digest, values))) == len(values)
    assert digest(np.asfortranarray(array.reshape(2, 3))) == digest(array.reshape(2, 3))

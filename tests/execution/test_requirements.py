from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import pottics_dask
from pottics_dask.data import Sample, Source
from pottics_dask.errors import InputError
from pottics_dask.execution.requirements import check_cluster
from pottics_dask.io import files


def create_client(before_check=lambda: None):
    """Return a client whose one worker is this process."""

    def run(function, *arguments, on_error):
        if not arguments:
            before_check()
        return {"worker": function(*arguments)}

    return SimpleNamespace(run=run, run_on_scheduler=lambda *_: pottics_dask.__version__)


def test_cluster_check_reads_one_byte_of_image(monkeypatch):
    files.write(url := "memory://requirements/slide.tif", bytes(10_000))
    sizes, cat_file = [], MemoryFileSystem.cat_file

    def record_size(*arguments, **keywords):
        sizes.append(len(data := cat_file(*arguments, **keywords)))
        return data

    monkeypatch.setattr(MemoryFileSystem, "cat_file", record_size)
    check_cluster(create_client(), [Sample("slide", Source(url))], "")
    assert sizes == [1, 1]


def test_worker_without_access_to_zarr_is_refused(tmp_path):
    zarr.create_array(path := tmp_path / "a.zarr", data=np.ones((4, 4)))
    client = create_client(lambda: path.rename(tmp_path / "unmounted"))
    with pytest.raises(InputError, match="cannot see the data"):
        check_cluster(client, [Sample("a", Source.of(path))], "")

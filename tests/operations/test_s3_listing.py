"""The requests that listing a bucket's images takes."""

import numpy as np
import pytest
import tifffile

from pottics_dask.data import open_inputs
from pottics_dask.io.source import Source
from tests.operations.test_s3 import s3  # noqa: F401

pytestmark = pytest.mark.slow


def test_listing_reads_one_range_of_each_tiff_and_then_none(s3, tmp_path):  # noqa: F811
    tifffile.imwrite(path := tmp_path / "plane.tif", np.zeros((200, 200), np.uint8))
    s3.system.pipe({f"{s3.bucket}/planes/{name}.tif": path.read_bytes() for name in "abcdefghij"})
    directory = f"s3://{s3.bucket}/planes"
    assert Source(f"{directory}/a.tif").head(4) == b"II*\0"
    s3.sent.clear()
    first = open_inputs(directory)
    assert s3.sent["e.tif"] == 1024
    s3.requests.clear()
    assert len(open_inputs(directory, header_cache=first.header_cache)) == 10
    assert not [request for request in s3.requests if ".tif?" in request]

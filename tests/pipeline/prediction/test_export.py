import os
import shutil
import signal
import time
from pathlib import Path

import dask.array
import numpy as np
import pytest
import zarr
from PIL import Image

pytestmark = pytest.mark.usefixtures("deployment")


def test_export_makes_a_stack_or_an_array_each(pottics):
    assert pottics("predict model photos --out out --overlays --confidence --workers 0")[0] == 0
    expected = np.array([Image.open(path) for path in sorted(Path("out").glob("*.png"))])
    assert "4 masks, in one stack" in pottics("export out --out labels.zarr")[1]
    assert np.array_equal(dask.array.from_zarr("labels.zarr").compute(), expected)
    assert zarr.open("labels.zarr", mode="r").attrs["names"] == [f"test_00{index}" for index in range(4)]
    Path("out/day.1").mkdir()
    Image.fromarray(wide := np.full((3, 5), 300, np.uint16)).save("out/day.1/wide.png")
    shutil.copy("out/test_000.png", "out/zarr.json.png")
    assert "6 masks, an array each" in pottics("export out --out labels.zarr")[1]
    assert np.array_equal(dask.array.from_zarr("labels.zarr", "test_002").compute(), expected[2])
    assert np.array_equal(dask.array.from_zarr("labels.zarr", "day.1__wide").compute(), wide)
    assert len(list(zarr.open_group("labels.zarr", mode="r").arrays())) == 6


def test_export_replaces_only_exports_and_an_unfinished_one_does_not_open(pottics, monkeypatch, request):
    # A shell's background job inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    zarr.create_array("theirs.zarr", data=np.arange(3))
    for theirs in ("theirs.zarr", "photos"):
        assert "would be overwritten" in pottics(f"export scenes/masks --out {theirs}")[2]
    pottics("export scenes/masks --out labels.zarr")
    with monkeypatch.context() as patch:
        patch.setattr(zarr.Array, "__setitem__", lambda *_: os.kill(os.getpid(), 2) or time.sleep(60))
        assert pottics("export scenes/masks --out labels.zarr")[0] == 130
    with pytest.raises(ValueError):
        zarr.open("labels.zarr", mode="r")
    assert pottics("export scenes/masks --out labels.zarr")[0] == 0


def test_a_damaged_mask_leaves_the_last_export_whole(pottics):
    shutil.copytree("scenes/masks/test", "own")
    pottics("export own --out labels.zarr")
    before, mask = zarr.open("labels.zarr", mode="r")[:], Path("own/test_001.png")
    mask.write_bytes(mask.read_bytes()[:-60])
    status, _, err = pottics("export own --out labels.zarr")
    assert status == 2 and "test_001.png" in err
    assert np.array_equal(zarr.open("labels.zarr", mode="r")[:], before)

import numpy as np
import pytest
import tifffile
from PIL import Image

from pottics_dask.data import Dataset, inspect_sample, open_dataset, read_labels, survey


class Folder:
    """Writes a dataset file by file, and checks it."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content, **options):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif isinstance(content, np.ndarray) and path.suffix == ".tif":
            tifffile.imwrite(path, content, **options)
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path, **options)
        return path

    def photo(self, name, shape=(12, 18), **options):
        pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (*shape, 3), np.uint8)
        return self.write(name, pixels, **options)

    def pairs(self, *masks, suffix=".png"):
        for at, mask in enumerate(masks):
            self.photo(f"images/{at}.png", np.shape(mask)[:2])
            self.write(f"masks/{at}{suffix}", mask)
        return self

    def check(self, dataset=None, model=None, size=640, **options):
        dataset = dataset if isinstance(dataset, Dataset) else open_dataset(self.root, **options)
        return survey(dataset, [inspect_sample(sample, size) for sample in dataset], model)

    def labels(self, dataset=None, **options):
        """The encoding and index maps of a dataset that must have no errors."""
        result = self.check(dataset, **options)
        assert not result.errors, result.summary()
        return result.encoding, [read_labels(sample, result.encoding) for sample in result.usable]

    def errors(self, **options):
        return "\n".join(map(str, self.check(**options).errors))

    def remarks(self, **options):
        result = self.check(**options)
        assert not result.errors, result.summary()
        return "\n".join(map(str, result.remarks))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "set")


@pytest.fixture
def other(tmp_path):
    return Folder(tmp_path / "other")


@pytest.fixture
def stripes():
    """A 12 x 18 mask of vertical stripes with these values or colours."""

    def make(*values, dtype=np.uint8):
        row = np.array(values, dtype)[np.arange(18) * len(values) // 18]
        return np.repeat(row[None], 12, axis=0)

    return make


@pytest.fixture
def paletted():
    def make(indices, colours):
        palette = np.zeros((256, 3), np.uint8)
        for index, colour in colours.items() if isinstance(colours, dict) else enumerate(colours):
            palette[index] = colour
        image = Image.fromarray(indices)
        image.putpalette(palette.tobytes())
        return image

    return make

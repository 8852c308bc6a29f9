"""Sources that select one image of a file."""

import pickle

from pottics_dask.io.source import Source


def test_image_name_is_part_of_identity_digest_and_str(tmp_path):
    (path := tmp_path / "scenes.tif").write_bytes(b"pixels")
    file = Source.of(path)
    first, second = file.with_image_name("first"), file.with_image_name("second")

    assert len({file, first, second, file.with_image_name("first")}) == 3
    assert len({file.digest(), first.digest(), second.digest()}) == 3
    assert (str(first), first.file_name) == (f"{path} [first]", str(path))
    assert first.with_image_name(None) == file
    for copy in (first.loaded(), first.with_axes("YX"), pickle.loads(pickle.dumps(first))):
        assert copy.image_name == "first"

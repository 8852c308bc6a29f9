"""Other programs' probabilities and segments read the same in every form, or are refused."""

import json
import pickle
import struct

import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from pottics_dask.data import (
    Encoding,
    Label,
    Source,
    find_outside,
    open_dataset,
    read_labels,
    read_probabilities,
    read_segments,
)
from pottics_dask.errors import InputError

SHAPE = (6, 8)
CLASSES = Encoding.of(Label(value, name=name) for value, name in enumerate(["soil", "leaf", "rust"]))
TRUTH = np.random.default_rng(0).dirichlet([2, 2, 2], SHAPE).astype(np.float32)
MASKS = np.random.default_rng(0).random((4, *SHAPE)) < 0.5


def unary(scores):
    height, width, classes = scores.shape
    return struct.pack(">3I", width, height, classes) + scores.astype(">f4").tobytes()


def c_unary(scores, step=1e-4):
    height, width, classes = scores.shape
    book, rows = np.unique(np.rint(scores / step).reshape(-1, classes), axis=0, return_inverse=True)
    header = struct.pack(">4If", width, height, classes, len(book), step)
    return header + book.astype(">i4").tobytes() + rows.astype(">u4").tobytes()


@pytest.mark.parametrize(
    "form",
    [
        TRUTH,
        TRUTH.transpose(2, 0, 1),
        TRUTH.transpose(2, 0, 1)[None],
        TRUTH.astype(np.float16),
        np.rint(255 * TRUTH).astype(np.uint8),
        np.log(TRUTH),
        100 * TRUTH,
        np.log(TRUTH) + 1.5,
        -np.log(TRUTH),
    ],
)
def test_axes_scales_logits_and_energies(form):
    before = form.copy()
    found = read_probabilities(form, SHAPE, CLASSES)
    assert_allclose(found, TRUTH, atol=0.005)
    assert_allclose(found.sum(2), 1, atol=1e-6)
    assert found.dtype == np.float32
    assert_array_equal(form, before)


def test_every_file_of_probabilities(folder):
    folder.write("a.unary", unary(TRUTH))
    folder.write("swapped.unary", unary(TRUTH.swapaxes(0, 1)))
    folder.write("sub/B.v2.C_UNARY", c_unary(TRUTH))
    folder.write("boosted.c_unary", c_unary(np.log(TRUTH) + 9))
    np.save(folder.root / "c.jpg.npy", TRUTH)
    np.savez(folder.root / "d.npz", TRUTH)
    np.savez(folder.root / "e.npz", probabilities=TRUTH[..., ::-1], names=["Rust", "leaf", "soil"])
    np.savez(folder.root / "f.npz", probabilities=TRUTH[..., ::-1], names=["2", "1", "0"], values=[2, 1, 0])
    savemat(folder.root / "g.mat", {"p": TRUTH})
    zarr.save_array(folder.root / "h.zarr", TRUTH)
    zarr.save_array(folder.root / "i.zarr", TRUTH, zarr_format=2)
    names = ["a", "swapped", "sub/b.v2", "boosted", *"cdefghi"]
    found = find_outside(folder.root, [*names, "absent", "b.v2"])
    assert list(found) == names
    for source in found.values():
        assert_allclose(read_probabilities(source, SHAPE, CLASSES), TRUTH, atol=2e-4)
    assert len({source.digest() for source in found.values()}) == len(names)


def test_two_files_for_one_name(folder):
    folder.write("a.npy", b"")
    folder.write("a/top100_masks.mat", b"")
    with pytest.raises(InputError, match=r"several files .*a\.npy; a/top100_masks\.mat"):
        find_outside(folder.root, ["a"])


@pytest.mark.parametrize("remote", [False, True])
def test_a_zarr_digest_follows_chunks_and_metadata_but_not_the_path(tmp_path, remote):
    root = f"memory://{tmp_path.name}" if remote else str(tmp_path)
    for name, array in (("a", TRUTH), ("b", TRUTH), ("c", TRUTH[::-1]), ("d", TRUTH.reshape(8, 6, 3))):
        zarr.save_array(f"{root}/{name}.zarr", array, zarr_format=2)
    found = find_outside(root, "abcd")
    a, b, c, d = (source.digest() for source in found.values())
    assert a == b and len({a, c, d}) == 3
    assert_allclose(read_probabilities(found["c"], SHAPE, CLASSES), TRUTH[::-1], atol=1e-6)
    fsspec.url_to_fs(root)[0].rm(f"{root}/a.zarr", recursive=True)
    with pytest.raises(InputError, match="no such file"):
        found["a"].digest()


def test_channels_of_classes_that_the_model_left_out(folder, stripes):
    expected = TRUTH[..., [0, 2]] / TRUTH[..., [0, 2]].sum(2, keepdims=True)
    assert_allclose(read_probabilities(TRUTH, SHAPE, CLASSES.keeping([0, 2])), expected, atol=1e-6)
    assert_array_equal(read_probabilities(np.eye(3)[None], (1, 3), CLASSES.keeping([0, 2]))[0, 1], 0.5)
    colours = folder.pairs(stripes((0, 0, 0), (0, 0, 255))).labels()[0]
    with pytest.raises(InputError, match="has 3 channels, and nothing says which"):
        read_probabilities(TRUTH, SHAPE, colours)
    folder.write("classes.csv", "name,colour\nsoil,#000000\nleaf,#00ff00\nrust,#0000ff\n")
    stored = Encoding.from_json(json.loads(json.dumps(folder.labels()[0].to_json())))
    assert_allclose(read_probabilities(TRUTH, SHAPE, stored), expected, atol=1e-6)


def test_a_smaller_map_keeps_its_size():
    assert_allclose(read_probabilities(TRUTH, (45, 61), CLASSES), TRUTH, atol=1e-6)


def test_a_cube_is_read_by_its_sums():
    cube = TRUTH[:3, :3]
    assert_allclose(read_probabilities(cube.transpose(2, 0, 1), (3, 3), CLASSES), cube, atol=1e-6)
    with pytest.raises(InputError, match="first axis or the last"):
        read_probabilities(np.log(cube), (3, 3), CLASSES)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"p": TRUTH.swapaxes(0, 1)}, r"shape is \(8, 6, 3\)"),
        ({"p": TRUTH.repeat(2, 0).repeat(2, 1)}, "shape is"),
        ({"p": TRUTH.argmax(2)}, "shape is"),
        ({"p": TRUTH[..., :2]}, "has 2 channels"),
        ({"p": np.where(TRUTH > 0.6, np.nan, TRUTH)}, "NaN"),
        ({"p": np.sqrt(TRUTH)}, "neither sum to 1"),
        ({"p": 0 * TRUTH}, "neither sum to 1"),
        ({"p": TRUTH, "q": TRUTH}, "holds p; q, but no 'probabilities'"),
        ({"p": TRUTH, "names": ["cat", "dog", "soil"], "values": [0, 1, 2]}, "do not include"),
        ({"p": TRUTH, "names": ["soil"]}, "not one for each"),
        ({"p": TRUTH.astype(str)}, "not real numbers"),
    ],
)
def test_probabilities_that_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=rf"a\.npz: .*{cause}"):
        read_probabilities(tmp_path / "a.npz", SHAPE, CLASSES)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.unary", unary(TRUTH)[:-4], "truncated"),
        ("a.c_unary", c_unary(TRUTH)[:-4], "truncated"),
        ("a.c_unary", unary(TRUTH), "truncated"),
        ("a.npz", b"PK", "truncated"),
        ("a.mat", b"", "truncated"),
        ("a.mat", b"MATLAB 7.3 MAT-file".ljust(600), "-v7"),
        ("a.npy", pickle.dumps(TRUTH), "no NumPy file"),
    ],
    ids=range(7),
)
def test_damaged_files(folder, name, content, cause):
    with pytest.raises(InputError, match=rf"{name}: .*{cause}"):
        read_probabilities(folder.write(name, content), SHAPE, CLASSES)


def test_nothing_is_unpickled(folder):
    folder.write("b.zarr/.zarray", json.dumps({"shape": [1], "filters": [{"id": "pickle"}]}))
    np.save(folder.root / "a.npy", MASKS.astype(object))
    for name, cause in (("a.npy", "not plain arrays"), ("b.zarr", "is pickled")):
        with pytest.raises(InputError, match=cause):
            read_segments(folder.root / name, SHAPE)


def test_every_file_of_segments(folder):
    folder.write("a/scores.mat", b"")
    savemat(folder.root / "a/top100_masks.mat", {"top_masks": MASKS.transpose(1, 2, 0).astype(float)})
    savemat(folder.root / "b.mat", {"masks": MASKS.transpose(1, 2, 0)}, do_compression=True)
    np.save(folder.root / "c.npy", MASKS * np.uint8(255))
    shuffled = {"masks": MASKS[[2, 0, 3, 1]], "scores": np.array([1, 7, 0, 5], np.uint8)}
    np.savez(folder.root / "d.npz", **shuffled)
    zarr.save_group(folder.root / "e.zarr", **shuffled)
    zarr.save_array(folder.root / "f.zarr", MASKS)
    found = find_outside(folder.root, "abcdef")
    assert len(found) == 6
    for source in (*found.values(), MASKS):
        masks = read_segments(source, SHAPE)
        assert masks.dtype == bool
        assert_array_equal(masks, MASKS)


def test_one_mask_none_and_as_many_as_rows(tmp_path):
    assert_array_equal(read_segments(MASKS[0], SHAPE), MASKS[:1])
    assert read_segments(np.zeros((0, *SHAPE)), SHAPE).shape == (0, *SHAPE)
    cube = MASKS[:, :4, :4]
    savemat(tmp_path / "a.mat", {"masks": cube.transpose(1, 2, 0)})
    assert_array_equal([read_segments(s, (4, 4)) for s in (cube, tmp_path / "a.mat")], [cube, cube])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"masks": MASKS[:, 1:]}, "shape is"),
        ({"masks": TRUTH}, "Threshold"),
        ({"masks": np.where(MASKS, np.nan, 0)}, "Threshold"),
        ({"masks": MASKS, "scores": [1, 2]}, "scores"),
        ({"masks": MASKS, "scores": [1, 2, 3, np.nan]}, "scores"),
    ],
)
def test_segments_that_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=rf"a\.npz: .*{cause}"):
        read_segments(Source.of(tmp_path / "a.npz"), SHAPE)


def test_the_published_unary_agrees_with_its_ground_truth(real_data, folder):
    dataset = open_dataset(real_data / "formats/msrc_bmp")
    encoding, _ = folder.labels(dataset)  # three of the file's 21 classes
    truth = read_labels(dataset[1], encoding)
    [source] = find_outside(real_data / "formats/densecrf_unary", [dataset[1].name]).values()
    labels = read_probabilities(source, truth.shape, encoding).argmax(2)
    assert np.mean((labels == truth)[truth >= 0]) > 0.9

"""Checking a whole set, with and without a model, and holding part of it out."""

import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.data import VOID, Dataset, Encoding, Sample, Source, holdout, open_dataset, read_labels
from pottics_dask.errors import InputError


def test_the_summary_and_json(folder, stripes):
    folder.write("classes.csv", "name,value\nsoil,0\nleaf,1\nunused,2\n")
    result = folder.pairs(stripes(0, 1, 255), stripes(0)).check()
    rows = [line.split() for line in result.summary().splitlines()]
    assert ["Layout:", "folders"] in rows
    assert ["soil", "0", "#000000", "2", "288", "66.7%"] in rows
    assert "left out: unused" in result.summary()
    data = json.loads(json.dumps(result.to_json()))
    assert [(row["name"], row["pixels"], row["images"]) for row in data["classes"]] == [
        ("soil", 288, 2),
        ("leaf", 72, 1),
    ]
    assert data["void_pixels"] == 72
    copies = {Encoding.from_json(data["encoding"]), pickle.loads(pickle.dumps(result.encoding))}
    assert copies == {result.encoding}


def test_skipping_bad_files_equals_removing_them(folder, other, stripes):
    folder.pairs(stripes(0, 1), stripes(0, 7), stripes(0, 9))
    folder.write("images/1.png", b"broken")
    folder.photo("images/2.png", (5, 5))
    result = folder.check()
    assert [error.name for error in result.errors] == ["1", "2"]
    assert [sample.name for sample in result.usable] == ["0"]
    assert result.encoding == other.pairs(stripes(0, 1)).check().encoding


def test_class_order_does_not_depend_on_file_order(folder, other, stripes):
    masks = [stripes((0, 0, 200), (9, 9, 9)), stripes((200, 0, 0), (9, 9, 9))]
    assert folder.pairs(*masks).labels()[0] == other.pairs(*masks[::-1]).labels()[0]


def test_the_summary_stays_short(folder):
    result = folder.check(Dataset.from_arrays([np.zeros(3)] * 2000, [np.zeros(3)] * 2000))
    assert len(result.errors) == 2001 and result.encoding is None
    assert len(result.summary().splitlines()) < 20 and "1990 more" in result.summary()


def test_a_single_class_is_refused(folder, stripes):
    assert "single class, '0'" in folder.pairs(stripes(0), stripes(0)).errors()
    assert "Every pixel is void" in folder.errors(ignore=0)


def test_copies_are_remarks(folder, stripes):
    folder.pairs(*[stripes(0, 1)] * 4)
    shutil.copy(folder.root / "images/0.png", folder.root / "images/1.png")
    shutil.copy(folder.root / "images/2.png", folder.root / "images/3.png")
    folder.write("train.txt", "0\n1\n2")
    folder.write("test.txt", "3")
    result = folder.check()
    assert not result.errors
    assert [(remark.name, remark.kind) for remark in result.remarks] == [
        ("0", "duplicate"),
        ("2", "in two splits"),
    ]
    assert "The group 'x' is in the splits" in folder.remarks(dataset=grouped(open_dataset(folder.root)))


def grouped(dataset):
    return dataset.subset(Sample(s.name, s.image, s.labels, s.split, "x") for s in dataset)


@pytest.mark.parametrize(
    ("trained", "tested", "expected"),
    [
        ((0, 255), (255,), (1,)),
        ((0, 1, 255), (0, 255), (0, VOID)),
        ((0, 1, 2), (0, 2, 255), (0, 2, VOID)),
        ((0, 50, 200), (200, 50), (2, 1)),
    ],
)
def test_a_model_keeps_its_mapping(folder, other, stripes, trained, tested, expected):
    model, _ = folder.pairs(stripes(*trained)).labels()
    encoding, labels = other.pairs(stripes(*tested)).labels(model=model)
    assert encoding.classes == model.classes
    assert_array_equal(labels, [stripes(*expected, dtype=int)])


def test_a_model_reads_its_labels_in_other_forms(folder, other, stripes, paletted):
    black, red, green = (0, 0, 0), (200, 0, 0), (0, 200, 0)
    model, _ = folder.pairs(paletted(stripes(0, 1, 2), [black, red, green])).labels()
    other.pairs(stripes(2, 0), stripes(green, black), paletted(stripes(0, 1), [green, black]))
    assert_array_equal(other.labels(model=model)[1], [stripes(2, 0)] * 3)


def test_classes_that_the_model_lacks_follow_its_own(folder, other, stripes):
    model, _ = folder.pairs(stripes(0, 5)).labels()
    encoding, labels = other.pairs(stripes(0, 3, 5)).labels(model=model)
    assert encoding.values.tolist() == [0, 5, 3]
    assert_array_equal(labels, [stripes(0, 2, 1)])
    assert "never learnt these classes: 3" in other.remarks(model=model)
    encoding, labels = other.labels(model=model, ignore=3)
    assert encoding.names == model.names
    assert_array_equal(labels, [stripes(0, VOID, 1, dtype=int)])
    with pytest.raises(InputError, match=r"0\.png: holds value 3"):
        read_labels(open_dataset(other.root)[0], model)


def test_a_table_names_a_new_class_or_another_spelling(folder, other, stripes):
    folder.write("classes.txt", "soil\nleaf")
    model, _ = folder.pairs(stripes(0, 1)).labels()
    other.write("classes.csv", "name,value\nsoil,0\nleaf,255\nstem,9")
    encoding, labels = other.pairs(stripes(0, 255, 9)).labels(model=model)
    assert encoding.names == ("soil", "leaf", "stem")
    assert_array_equal(labels, [stripes(0, 1, 2)])
    assert other.labels(model=model, ignore="stem")[0].names == model.names


@pytest.mark.parametrize(("trained", "tested"), [(1, 255), (255, 1)])
def test_masks_written_another_way_are_refused(folder, other, stripes, trained, tested):
    model, _ = folder.pairs(stripes(0, trained)).labels()
    assert f"holds value {tested}, which the model does not have" in other.pairs(stripes(0, tested)).errors(
        model=model
    )


def test_a_table_that_contradicts_the_model(folder, other, stripes):
    folder.write("classes.txt", "soil\nleaf")
    other.write("classes.txt", "leaf\nsoil")
    model, _ = folder.pairs(stripes(0, 1)).labels()
    assert "the model learnt it as 'soil'" in other.pairs(stripes(0, 1)).errors(model=model)


def samples(count, group=lambda at: None):
    return [Sample(f"s{at}", Source("unread.png"), group=group(at)) for at in range(count)]


def test_holdout_is_stable_as_images_are_added():
    train, held = holdout(samples(1000), 0.2)
    assert len(train) + len(held) == 1000 and 160 < len(held) < 240
    assert set(holdout(samples(300)[::-1], 0.2)[1]) == set(held) & set(samples(300))


def test_holdout_keeps_groups_and_copies_together():
    everything = samples(200, lambda at: f"g{at // 5}" if at < 100 else None)
    digests = {sample.name: str(at % 100 if at % 10 == 0 else at) for at, sample in enumerate(everything)}
    digests |= {"s1": "7", "s151": "152"}
    train, held = holdout(everything, 0.5, digests)
    assert not {s.group for s in train} & {s.group for s in held} - {None}
    assert not {digests[s.name] for s in train} & {digests[s.name] for s in held}


@pytest.mark.parametrize(("fraction", "count"), [(0.001, 1), (0.999, 4)])
def test_holdout_leaves_neither_side_empty(fraction, count):
    assert len(holdout(samples(5), fraction)[1]) == count


def test_holdout_refusals():
    with pytest.raises(InputError, match="between 0 and 1"):
        holdout(samples(5), 20)
    with pytest.raises(InputError, match="one image or group"):
        holdout(samples(5, lambda at: "g"), 0.2)


def test_groups_come_from_a_pattern(folder):
    for name in ("v1_f1", "v1_f2", "v2_f1", "still"):
        folder.photo(f"images/{name}.png")
        folder.photo(f"masks/{name}.png")
    for pattern in (r"(v\d)_", r"v\d"):
        assert [sample.group for sample in open_dataset(folder.root, groups=pattern)] == [
            None,
            "v1",
            "v1",
            "v2",
        ]
    with pytest.raises(InputError, match="fits no name"):
        open_dataset(folder.root, groups="video")

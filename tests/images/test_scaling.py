import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pottics_dask.errors import InputError
from pottics_dask.images import Scaling, open_image, open_scaled
from pottics_dask.images.channels import pick
from pottics_dask.images.decoding import Decoding
from pottics_dask.images.photos import read_image
from pottics_dask.images.scaling import learn_scaling
from pottics_dask.images.summary import summarise

PHOTO = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)


def counts(seed, channels=5, dtype=np.uint16):
    levels = 200 * np.arange(1, channels + 1)
    return (
        np.random.default_rng(seed).normal(levels, levels / 8, (60, 70, channels)).astype(int).astype(dtype)
    )


def attempt(images, wanted=""):
    opened = map(open_image, images)
    return learn_scaling({at: summarise(image, *pick(image, wanted)) for at, image in enumerate(opened)})


def learn(images, wanted=""):
    scaling, refused = attempt(images, wanted)
    assert not refused
    return scaling


def standardised(image, scaling):
    return open_scaled(image, scaling).standardised().values


def named(path, values, names):
    tifffile.imwrite(
        path,
        values.transpose(2, 0, 1),
        ome=True,
        metadata={"axes": "CYX", "Channel": {"Name": names}},
        photometric="minisblack",
    )
    return path


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 40])
def test_the_training_set_comes_out_standardised(channels):
    images = [counts(seed, channels) + 30 * seed for seed in range(4)]
    scaling = learn(images)
    values = np.concatenate([standardised(image, scaling) for image in images])
    assert values.dtype == np.float32
    assert_allclose(values.mean(axis=(0, 1)), 0, atol=0.02)
    assert_allclose(values.std(axis=(0, 1)), 1, atol=0.02)
    plain = (images[0] - np.array(scaling.mean)) / scaling.spread
    assert_allclose(values[:60], plain, atol=1e-5)
    rgb = read_image(images[1], scaling)
    assert rgb.shape == (60, 70, 3) and rgb.std(axis=(0, 1)).min() > 6
    assert scaling == learn(images[::-1]) == Scaling.from_json(json.loads(json.dumps(scaling.to_json())))


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_neither_the_type_nor_a_crop_changes_the_scaling(channels):
    image = counts(0, channels)
    image[:20] //= 50
    scaling = learn([image])
    whole, rgb = standardised(image, scaling), read_image(image, scaling)
    for dtype in (np.uint16, np.int32, np.float32, np.float64):
        assert learn([image.astype(dtype)]) == scaling
        assert_array_equal(standardised(image[:20].astype(dtype), scaling), whole[:20])
        assert_array_equal(read_image(image[:20].astype(dtype), scaling), rgb[:20])
    scaled = pickle.loads(pickle.dumps(open_scaled(image, scaling)))
    assert_array_equal(scaled.standardised(np.s_[5:30, 9:]).values, whole[5:30, 9:])


@pytest.mark.parametrize(("value", "pixels"), [(65535, 1), (30000, 1), (65535, 900), (-9999, 900)])
def test_hot_and_filled_pixels_leave_the_scaling_alone(value, pixels):
    clean = [counts(seed, 1, np.int32) for seed in range(2)]
    spoilt = clean[0].copy()
    spoilt.flat[:pixels] = value
    scaling = learn([spoilt, clean[1]])
    assert_allclose(standardised(clean[1], scaling), standardised(clean[1], learn(clean)), atol=0.1)
    assert abs(standardised(spoilt, scaling)[0, 0, 0]) == 8
    assert len(np.unique(read_image(clean[1], scaling))) > 100


def test_a_rare_signal_and_a_constant_channel():
    image = np.zeros((100, 100, 2), np.uint16)
    image[0, :8, 0], image[..., 1] = 500, 7
    values = standardised(image, learn([image]))
    assert values[0, 0, 0] > 8 > 0.1 > abs(values[1, 0, 0]) and not values[..., 1].any()


@pytest.mark.parametrize("nodata", [np.nan, np.inf, -3.4e38, 0, 5])
def test_nodata_is_left_out_and_comes_back_as_zero(tmp_path, nodata):
    image = counts(0, 2, np.float32)
    holed = np.pad(image, ((90, 0), (0, 0), (0, 0)), constant_values=nodata)
    tags = [(42113, "s", 0, str(nodata))] * bool(np.isfinite(nodata))
    tifffile.imwrite(tmp_path / "a.tif", holed, planarconfig="contig", extrasamples=[0], extratags=tags)
    scaling = learn([tmp_path / "a.tif"])
    assert scaling == learn([image])
    scaled = open_scaled(tmp_path / "a.tif", scaling)
    values, valid = scaled.standardised()
    assert valid[90:].all() and not (valid[:90].any() or values[:90].any() or scaled.rgb()[:90].any())
    assert_array_equal(values[90:], standardised(image, scaling))
    assert not open_scaled(np.full((9, 9, 2), np.nan), scaling).valid().any()


def test_a_photo_is_the_same_however_it_is_written():
    fractions = PHOTO / np.float32(255)
    fractions[PHOTO == 255] = 1.001
    rgba = np.dstack([PHOTO, np.full((40, 50), 255, np.uint8)])
    forms = [PHOTO, fractions, PHOTO * np.uint16(257), PHOTO.astype(int), Image.fromarray(rgba)]
    for training in ([PHOTO], [fractions], forms):
        scaling = learn(training)
        for form in (*forms, rgba, rgba / 255):
            assert_array_equal(read_image(form, scaling), PHOTO)
            assert_allclose(standardised(form, scaling), standardised(PHOTO, learn([PHOTO])), atol=0.01)
    assert_array_equal(read_image(fractions), PHOTO)
    assert_array_equal(read_image(PHOTO // 9, learn([PHOTO // 9])), PHOTO // 9)


def test_grey_and_colour_photos_mix():
    grey = PHOTO[..., 0]
    assert learn([grey, grey, PHOTO]).channels == 3
    for scaling in (learn([grey]), learn([PHOTO])):
        assert_array_equal(standardised(grey, scaling), standardised(np.dstack([grey] * 3), scaling))
        assert_array_equal(read_image(PHOTO, scaling), PHOTO)


@pytest.mark.parametrize("channels", [2, 4])
def test_the_last_channel_of_an_array_is_data(channels):
    image = (counts(0, channels) // 40).astype(np.uint8)
    scaling = learn([image])
    assert scaling.channels == channels and read_image(image, scaling).mean() < 200
    with pytest.raises(InputError, match=f"has {channels} channels, but the model's training images have 3"):
        open_scaled(image, learn([PHOTO]))


def test_images_that_do_not_fit_the_model():
    for image, training, cause in [
        (PHOTO, counts(0), "has 3 channels, but .* have 5"),
        (counts(0, 1), counts(0, 3), "has 1 channel, but .* have 3"),
        (counts(0) * 16, counts(0), "would be clipped"),
        (PHOTO * np.uint16(16), PHOTO, "which value is white"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_scaled(image, learn([training]))
    assert list(attempt([counts(0), counts(1, 4), counts(2)])[1]) == [1]


def test_the_models_channels_settle_the_axes():
    scaling = learn([counts(0)])
    assert_array_equal(standardised(counts(1).transpose(2, 0, 1), scaling), standardised(counts(1), scaling))


def test_channels_are_picked_by_number_or_name(tmp_path):
    image = counts(0, 4)
    path = named(tmp_path / "a.ome.tif", image, ["DAPI", "GFP", "RFP", "Cy5"])
    expected = standardised(image[..., [3, 0]], learn([image[..., [3, 0]]]))
    turned = named(tmp_path / "b.ome.tif", image[..., ::-1], ["Cy5", "RFP", "GFP", "DAPI"])
    for wanted in ("4,1", " cy5 , dapi", "Cy5,1"):
        for source in (path, turned, image):
            assert_array_equal(standardised(source, learn([path], wanted)), expected)
    fewer = named(tmp_path / "c.ome.tif", image[..., [0, 3]], ["DAPI", "Cy5"])
    assert_array_equal(standardised(fewer, learn([path, turned, fewer], "Cy5,DAPI")), expected)
    assert learn([path, path, turned]) == learn([path])
    with pytest.raises(InputError, match="the model reads GFP"):
        open_scaled(fewer, learn([path], "GFP"))
    for wanted, cause in (
        ("0", "numbered from 1"),
        ("5", "has 4 channels"),
        ("YFP", "DAPI, GFP"),
        ("1,dapi", "twice"),
    ):
        with pytest.raises(InputError, match=cause):
            learn([path], wanted)


OTHER_UNITS = {
    "reflectance": lambda image: (image / 10_000).astype(np.float32),
    "8 bits": lambda image: (image // 80).astype(np.uint8),
    "z-scores": lambda image: (image - image.mean()) / image.std(),
}


@pytest.mark.parametrize("convert", OTHER_UNITS.values(), ids=OTHER_UNITS)
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4, 7])
def test_another_unit_is_refused_in_prediction_and_training(channel_count, convert):
    images = [counts(seed, channel_count) + 1500 for seed in range(3)]
    with pytest.raises(InputError, match="far from the model's"):
        open_scaled(convert(images[0]), learn(images))
    assert list(attempt([*images, convert(images[0])])[1]) == [3]
    assert list(attempt([*map(convert, images), images[0]])[1]) == [3]


def test_small_counts_are_refused_only_below_the_training_range():
    with pytest.raises(InputError, match="another unit"):
        open_scaled(counts(1) // 8, learn([counts(0) + 1500]))
    dark = counts(1) // 100
    scaling = learn([counts(0), dark])
    for image in (dark, dark + np.float32(16.5), np.zeros((9, 9, 5), np.float32)):
        assert open_scaled(image, scaling).gain == 1


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["EGFP", "DAPI", "RFP"], (1, 0, 2)),
        (["DAPI", "EGFP", "mCherry"], (0, 1, 2)),
        (["a", "b", "c"], (0, 1, 2)),
        (["EGFP", "mCherry", "DAPI"], None),
    ],
)
def test_a_known_channel_name_at_another_index_is_matched_or_refused(tmp_path, names, expected):
    image = counts(0, 3)
    training_path = named(tmp_path / "a.ome.tif", image, ["DAPI", "GFP", "RFP"])
    scaling = learn([training_path])
    path = named(tmp_path / "b.ome.tif", image[..., np.argsort(expected or (0, 1, 2))], names)
    if expected:
        assert open_scaled(path, scaling).places == expected
        assert learn([training_path, training_path, path]) == scaling
    else:
        with pytest.raises(InputError, match="DAPI is at another index"):
            open_scaled(path, scaling)
        assert list(attempt([training_path, training_path, path])[1]) == [2]


def test_large_floats_and_counts_train_together():
    assert learn([counts(0, 1), counts(1, 1), counts(2, 1) * np.float32(30.01)]).kind == "counts"


def test_a_scaling_of_format_2_reads_the_stored_numbers():
    stored = counts(0)
    encoded = replace(open_image(stored), decoding=Decoding((1e-4,), (-0.1,)))
    description = learn([stored]).to_json()
    with pytest.raises(InputError, match="another unit"):
        open_scaled(encoded, Scaling.from_json(description))
    del description["is_decoded"]
    released = Scaling.from_json(description)
    assert_array_equal(standardised(encoded, released), standardised(stored, released))
    assert released.to_json() == description

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.measure import label, points_in_poly, regionprops

from pottics_dask.measuring import bordered_objects, connected_objects, measure, outlines, properties


def random_mask(seed, shape=(23, 31)):
    """Blobs or speckle of the classes 0 to 2, and some void."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), seed % 3 * 0.7)
    return np.digitize(noise, np.quantile(noise, [0.05, 0.35, 0.85])).astype(np.int16) - 1


def signed_area(ring):
    x, y = ring.T
    return (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


@pytest.mark.parametrize("side", [5, 11, 64])
@pytest.mark.parametrize("seed", range(3))
def test_measurements_are_those_of_regionprops(seed, side, monkeypatch):
    monkeypatch.setattr(properties, "_VALUES", 100)
    mask = random_mask(seed)
    image = np.random.default_rng(seed).integers(256, size=(*mask.shape, 2), dtype=np.uint8)
    objects, numbers = connected_objects(mask.__getitem__, mask.shape, [0], side), label(mask.clip(0))
    assert_array_equal(objects.read(), numbers)
    assert_array_equal(objects.read(np.s_[3:17, 6:]), numbers[3:17, 6:])
    found = measure(objects, mask.__getitem__, image.__getitem__, 2, (0.5, 0.5))
    expected = regionprops(numbers, image)
    assert found.classes.tolist() == [mask[tuple(region.coords[0])] for region in expected]
    assert found.pixels.tolist() == [region.area for region in expected]
    assert_array_equal(found.boxes, [region.bbox for region in expected])
    assert_allclose(found.centroids - 0.5, [region.centroid for region in expected])
    assert_allclose(found.perimeters, [region.perimeter_crofton / 2 for region in expected])
    assert_allclose(found.means, [region.intensity_mean for region in expected])


@pytest.mark.parametrize("spacing", [(1, 1), (1, 3), (2, 1)])
def test_a_disc_has_its_perimeter_on_oblong_pixels(spacing):
    y, x = np.ogrid[-110:110, -110:110]
    mask = (np.hypot(y * spacing[0], x * spacing[1]) < 100).astype(np.int16)
    found = measure(connected_objects(mask.__getitem__, mask.shape, [0]), mask.__getitem__, spacing=spacing)
    assert found.perimeters == pytest.approx([200 * np.pi], rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_polygons_cover_their_objects_and_are_valid(seed):
    mask = random_mask(seed)
    objects = connected_objects(mask.__getitem__, mask.shape, side=[5, 64][seed // 3])
    numbers, centres = objects.read(), np.argwhere(np.ones(mask.shape))[:, ::-1] + 0.5
    traced = list(outlines(objects))
    assert sorted(number for number, _ in traced) == list(range(1, objects.count + 1))
    for number, polygons in traced:
        drawn = np.zeros(mask.shape, int)
        for outer, *holes in polygons:
            assert signed_area(outer) > 0 and all(signed_area(hole) < 0 for hole in holes)
            assert all(len(np.unique(ring, axis=0)) == len(ring) - 1 for ring in (outer, *holes))
            inside = points_in_poly(centres, outer) - sum(1 * points_in_poly(centres, h) for h in holes)
            assert inside.min() >= 0 and ndimage.label(inside.reshape(mask.shape))[1] == 1
            drawn += inside.reshape(mask.shape)
        assert_array_equal(drawn, numbers == number)


@pytest.mark.parametrize("seed", range(3))
def test_objects_with_borders_do_not_depend_on_the_windows(seed):
    mask = random_mask(seed)
    whole, cut = (bordered_objects(mask.__getitem__, mask.shape, 2, 1, side).read() for side in (64, 7))
    assert whole.max() > 2
    assert_array_equal(cut, whole)


def test_a_border_is_shared_between_cores_and_specks_are_left_out():
    mask = np.array([[1, 2, 2, 2, 2, 1, 0, 1, 0, 2, 2]] * 2)
    objects = bordered_objects(mask.__getitem__, mask.shape, 1, 2)
    assert objects.read().tolist() == [[1, 1, 1, 2, 2, 2, 0, 0, 0, 3, 3]] * 2


def test_an_empty_mask_has_no_objects():
    mask = np.zeros((9, 9), np.int16)
    objects = connected_objects(mask.__getitem__, mask.shape, [0], 4)
    assert measure(objects, mask.__getitem__).boxes.shape == (0, 4) and not list(outlines(objects))


def test_no_more_than_a_frame_is_read_at_once():
    mask, sizes = random_mask(2), []

    def read(window):
        sizes.append(mask[window].size)
        return mask[window]

    objects = connected_objects(read, mask.shape, side=8)
    assert len(measure(objects, read).pixels) == len(list(outlines(objects))) and max(sizes) == 100

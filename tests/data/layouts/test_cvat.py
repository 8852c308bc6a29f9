import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pottics_dask.data import open_dataset
from pottics_dask.errors import InputError

BOX = '<box label="wall" xtl="2" ytl="1" xbr="14" ybr="9" {}/>'


def export(*images):
    labels = "".join(f"<label><name>{name}</name></label>" for name in ("wall", "door"))
    body = "".join(f'<image width="18" height="12" {about}>{shapes}</image>' for about, shapes in images)
    return f"<annotations><meta><job><labels>{labels}</labels></job></meta>{body}</annotations>"


def test_shapes_lie_by_z_order_and_then_in_order(folder, named, painted):
    shapes = (
        '<polygon label="door" points="3,2;5,2;5,4;3,4" z_order="1"/>'
        '<polygon label="door" points="8,2;9,2;9,4;8,4" z_order="0"/>'
        + BOX.format('z_order="0"')
        + '<mask label="door" rle="1, 3, 2" left="15" top="10" width="3" height="2"/>'
        '<polyline label="door" points="0,0;9,9"/>'
    )
    folder.photo("images/a.png")
    folder.write("annotations.xml", export(('name="a.png"', shapes)))
    doors = ("door", 3, 2, 5, 4), ("door", 16, 10, 18, 11), ("door", 15, 11, 16, 12)
    assert_array_equal(named(exact_rectangles=True), [painted(("wall", 2, 1, 14, 9), *doors)])
    assert folder.labels(exact_rectangles=True)[0].names == ("background", "wall", "door")
    assert "(1 polyline)" in folder.remarks()


def test_rotation_is_clockwise(folder, named, painted):
    ellipse = '<ellipse label="door" cx="9" cy="6" rx="7" ry="2" rotation="30"/>'
    folder.photo("images/a.png")
    folder.photo("images/b.png")
    folder.write("x.xml", export(('name="a.png"', BOX.format('rotation="90"')), ('name="b.png"', ellipse)))
    box, oval = named(open_dataset(folder.root / "x.xml", exact_rectangles=True))
    assert_array_equal(box, painted(("wall", 4, 0, 12, 11)))
    y, x = np.indices((12, 18)) + 0.5
    turned = (x - 9 + 1j * (y - 6)) * np.exp(-1j * np.pi / 6)
    radius = np.hypot(turned.real / 7, turned.imag / 2)
    assert (oval[radius < 0.9] == "door").all() and (oval[radius > 1.1] != "door").all()


def test_a_project_has_splits(folder):
    images = [(f'name="a.png" subset="{subset}"', BOX.format("")) for subset in ("Train", "Test")]
    paths = [folder.photo(f"images/{subset}/a.png") for subset in ("Train", "Test")]
    folder.write("annotations.xml", export(*images))
    dataset = open_dataset(folder.root, exact_rectangles=True)
    assert [s.image.path for s in (*dataset.training(), *dataset.testing())] == paths
    assert [s.supervision for s in open_dataset(folder.root, weak_labels=True)] == ["boxes"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<annotations><track label="a"/></annotations>', "CVAT for video.*CVAT for images"),
        (export(('name="a.png"', '<points label="door" points="1,1"/>')), "without an area"),
    ],
)
def test_refusals(folder, text, cause):
    folder.photo("images/a.png")
    folder.write("annotations.xml", text)
    with pytest.raises(InputError, match=cause):
        open_dataset(folder.root)

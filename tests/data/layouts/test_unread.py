import pytest

from pottics_dask.data import open_dataset
from pottics_dask.errors import InputError


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("regions.json", '{"a.png9": {"regions": [{"shape_attributes": {}}]}}', "VIA.*COCO"),
        ("regions.csv", "filename,file_size,file_attributes,region_shape_attributes\na.png,9,{},{}", "VIA"),
        (
            "x.json",
            '{"images": [], "categories": [], "annotations": [{"segments_info": []}]}',
            "COCO panoptic",
        ),
        ("project-1.json", '[{"annotations": [{"result": [{"type": "brushlabels"}]}]}]', "Label Studio"),
        ("ann/a.png.json", '{"objects": [{"classTitle": "cat"}]}', "Supervisely"),
        ("annotations/default.json", '{"info": {}, "categories": {"label": {}}, "items": []}', "Datumaro"),
        ("a.xml", '<Annotations MicronsPerPixel="0.25"></Annotations>', "ImageScope.*GeoJSON"),
        ("fields.kml", "", "GIS layer.*GeoPackage"),
        ("annotations.xml", "", "annotations.xml: is empty"),
        ("a_seg.npy", "", "Cellpose's pickled format"),
    ],
)
def test_known_formats_are_refused_by_name(folder, name, text, cause):
    folder.photo("a.png")
    folder.write(name, text)
    with pytest.raises(InputError, match=cause):
        open_dataset(folder.root)


def test_masks_beside_an_unread_format_are_offered(folder, stripes):
    folder.photo("ds0/img/a.png")
    folder.write("ds0/masks_machine/a.png", stripes(0, 1))
    folder.write("ds0/ann/a.png.json", '{"objects": [{"classTitle": "cat"}]}')
    with pytest.raises(InputError, match=r"(?s)Supervisely.*--masks \S*masks_machine"):
        open_dataset(folder.root)

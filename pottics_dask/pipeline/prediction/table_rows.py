"""The directory-level tables, and one image's rows in each."""

from collections.abc import Collection

from pottics_dask.data import Encoding, Source
from pottics_dask.images import open_image
from pottics_dask.pipeline.measurements.areas import get_physical_rows, get_pixel_row, measure_areas
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask
from pottics_dask.pipeline.prediction.ledger import Rows
from pottics_dask.pipeline.quality import ImageQuality

VERSION = "1"  # raise it when any row's values change; `predict` then computes the rows again

QUALITY = "quality.csv"
PIXEL_AREAS = "areas.csv"
PHYSICAL_AREAS = "physical-areas.csv"  # separate, since programs read every column of areas.csv as a class
AREA_TABLES = (PIXEL_AREAS, PHYSICAL_AREAS)

FIXED_COLUMNS = {  # after `image`; an area table continues with a column for each class
    QUALITY: ["confidence", "novelty", "flagged", "reason"],
    PIXEL_AREAS: [],
    PHYSICAL_AREAS: ["plane", "unit"],
}


def create_quality_rows(quality: ImageQuality) -> Rows:
    """Return an image's part of quality.csv. A measure that the model does not support is None."""
    measures = [
        None if value is None else round(float(value), 4) for value in (quality.confidence, quality.novelty)
    ]
    return [FIXED_COLUMNS[QUALITY], [*measures, "true" if quality.flagged else "false", quality.reason]]


def get_flag_reason(quality_rows: Rows) -> str | None:
    """Return why the image of `quality_rows` is flagged, or None if it is not."""
    *_, flagged, reason = quality_rows[1]
    return (reason or "") if flagged == "true" else None


def has_physical_unit(physical_rows: Rows) -> bool:
    """Return whether an image's part of physical-areas.csv has a unit other than pixels."""
    return any(unit != "px" for _, unit, *_ in physical_rows[1:])


def measure_mask(
    encoding: Encoding, channel_count: int, image: Source, mask_path: str, table_names: Collection[str]
) -> dict[str, Rows]:
    """Compute from a finished mask its rows for those of `table_names` that need no prediction."""
    if set(table_names).isdisjoint(AREA_TABLES):
        return {}
    areas = measure_areas(PredictedMask.open(mask_path, open_image(image, channels=channel_count), encoding))
    return {
        PIXEL_AREAS: [list(encoding.names), get_pixel_row(areas)],
        PHYSICAL_AREAS: [[*FIXED_COLUMNS[PHYSICAL_AREAS], *encoding.names], *get_physical_rows(areas)],
    }

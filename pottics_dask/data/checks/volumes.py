"""Tell structures that are traced through the planes of a stack from brush strokes."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pottics_dask.data.checks.inspection import Inspected
from pottics_dask.data.labels.encoding import VOID, Encoding
from pottics_dask.images.crops import Crop
from pottics_dask.images.rasters import Header

_MAX_STACK_COUNT, _MAX_VOXEL_COUNT = 8, 2**24  # voxels of each stack
_MIN_PLANE_COUNT = 4
_MIN_OVERLAP = 0.5  # fraction of a component's voxels that continue in the next plane
_MIN_AREA_RATIO = 1.5  # largest to smallest cross-section; a copied stroke has 1
_BRUSH_DEPTH_RANGE = 0.75, 1.25  # plane count over in-plane thickness, of a spherical brush
_MIN_TRACED_FRACTION = 0.8


def has_traced_volumes(windows: Inspected, encoding: Encoding, canvas_index: int) -> bool:
    """Return whether the labelled voxels are in 3D components whose outline is followed from plane to plane.

    Such masks are complete, even if the image has no edge at their outlines.
    """
    from scipy import ndimage

    traced_count = total_count = 0
    for volume in _read_volumes(windows, encoding, canvas_index):
        components, _ = ndimage.label(volume)
        for number, box in enumerate(ndimage.find_objects(components), 1):
            component = components[box] == number
            total_count += component.sum()
            traced_count += component.sum() if _is_traced(component) else 0
    return traced_count > _MIN_TRACED_FRACTION * total_count


def _is_traced(component: np.ndarray) -> bool:
    from scipy import ndimage

    areas = component.sum(axis=(1, 2))
    if len(areas) < _MIN_PLANE_COUNT or areas.max() < _MIN_AREA_RATIO * areas.min():
        return False
    if (component[1:] & component[:-1]).sum() < _MIN_OVERLAP * areas.sum():
        return False
    thickness = 2 * ndimage.distance_transform_edt(np.pad(component[areas.argmax()], 1)).max() - 1
    return not _BRUSH_DEPTH_RANGE[0] < len(areas) / thickness < _BRUSH_DEPTH_RANGE[1]


def _read_volumes(windows: Inspected, encoding: Encoding, canvas_index: int) -> Iterator[np.ndarray]:
    """Yield bool (planes, H, W) arrays of the annotated voxels. An empty plane replaces each gap."""
    stacks: dict[tuple[str, object], Inspected] = defaultdict(list)
    for sample, findings in windows:
        corner = sample.image.corner if isinstance(sample.image, Crop) else None
        stacks[sample.whole_name, corner].append((sample, findings))
    annotated = [stack for stack in stacks.values() if any(len(f.labels) > 1 for _, f in stack)]
    for stack in sorted(annotated, key=len, reverse=True)[:_MAX_STACK_COUNT]:
        planes: list[np.ndarray] = []
        previous_index = None
        for sample, findings in stack:
            if not isinstance(sample.image, Crop) or len(findings.labels) < 2:
                continue
            assert sample.labels is not None and findings.shape is not None
            mask = sample.labels.draw(Header(findings.shape))
            is_annotated = [index not in (canvas_index, VOID) for index in encoding.lookup(mask.labels)]
            if planes and sample.image.plane - 1 != previous_index:
                planes.append(np.zeros(mask.codes.shape, bool))
            planes.append(np.array(is_annotated)[mask.codes])
            previous_index = sample.image.plane
            if len(planes) * mask.codes.size > _MAX_VOXEL_COUNT:
                break
        if planes:
            yield np.stack(planes)

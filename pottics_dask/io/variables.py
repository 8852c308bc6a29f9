"""The variables of an xarray Dataset that are images."""

from typing import Any

from pottics_dask.errors import InputError


def list_image_variables(value: Any) -> tuple[str, ...]:
    """Return the names of the variables with two or more dimensions, if `value` is an xarray Dataset."""
    return tuple(str(name) for name, array in getattr(value, "data_vars", {}).items() if array.ndim >= 2)


def select_variable(value: Any, name: str | None = None) -> Any:
    """Return the variable `name` of an xarray Dataset, or its only image. Return any other `value` as is.

    The variable's attributes are added to those of the Dataset.
    """
    if not hasattr(type(value), "data_vars"):
        return value
    names = list_image_variables(value)
    if name not in names and (name is not None or len(names) != 1):
        raise InputError(
            f"The xarray Dataset has {len(names)} variables that are images ({', '.join(names)}). "
            'Select one with dataset["name"], or make them the channels of one image with '
            'dataset.to_dataarray("band").'
        )
    array = next(array for key, array in value.data_vars.items() if str(key) == (name or names[0]))
    return array.assign_attrs({**value.attrs, **array.attrs})

"""Imports of the libraries in the optional extra `formats`."""

import importlib
from typing import Any

from pottics_dask.errors import InputError


def import_format_library(module_name: str, source: object) -> Any:
    """Import `module_name`, which is required to read or write `source`.

    Raises
    ------
    InputError
        With the install command, if the module is not installed.
    """
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{source}: this format requires the package {error.name}, which is not installed. "
            'In a clone of the project, run: pip install ".[formats]"'
        ) from None

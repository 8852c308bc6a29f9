"""Telling a decoder's complaint about a file from a fault of ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from pottics_dask.errors import InputError, is_ours
from pottics_dask.io.credentials import redact


@contextmanager
def decoding(source: object, place: str = "") -> Iterator[None]:
    """Reports what a library raises, which on damaged bytes is almost anything, as damage."""
    try:
        yield
    except Exception as error:
        if is_ours(error):
            raise
        raise damaged(source, redact(str(error)) or type(error).__name__, place) from error


def damaged(source: object, cause: str, place: str = "") -> InputError:
    at = f" at {place}" if place else ""
    return InputError(f"{source}: truncated or damaged{at} ({cause}). Copy or export it again.")

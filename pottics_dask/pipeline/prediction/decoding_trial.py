"""Find the images that crash their decoder, before this process decodes them.

A few images are segmented without a cluster, so a crash would take the whole run with it. A process that
only decodes starts much sooner than one that segments.
"""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Sequence

from pottics_dask.images.photos import read_image
from pottics_dask.io import credentials
from pottics_dask.io.source import Source

_START = (
    f"import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); import {__name__} as it; it._decode()"
)
_BEGUN, _ENDED = b"<decoding>", b"<decoded>"


def crashing(images: Sequence[Source]) -> list[Source]:
    """Those that kill the process that decodes them. Other faults are left for the real run to report."""
    if not images:
        return []
    given = pickle.dumps(sys.path) + pickle.dumps((credentials.dump(), images))
    said = subprocess.run([sys.executable, "-P", "-c", _START], input=given, capture_output=True).stdout
    if (begun := said.count(_BEGUN)) == said.count(_ENDED):
        return []
    return [images[begun - 1], *crashing(images[begun:])]


def _decode() -> None:
    logins, images = pickle.load(sys.stdin.buffer)
    credentials.restore(logins)
    for image in images:
        print(_BEGUN.decode(), flush=True)
        with contextlib.suppress(Exception):
            read_image(image)
        print(_ENDED.decode(), flush=True)

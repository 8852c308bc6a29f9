"""The names of the files in a store. A file of any other name is not ours."""

import re

from pottics_dask.errors import InputError
from pottics_dask.io.listing import children
from pottics_dask.io.source import redact

FORMAT = 1
ROOT = f"v{FORMAT}"
RUNS = f"{ROOT}/runs"

RECORD = re.compile(rf"{ROOT}/(?P<stage>[^/]+)/(?P<head>[0-9a-f]{{2}})/(?P=head)[0-9a-f]{{38}}\.zarr\.zip")
RUN = re.compile(rf"{RUNS}/[0-9a-f]{{16}}/\d{{8}}T\d{{12}}Z-[0-9a-f]{{8}}\.json")
MANIFEST = re.compile(rf"{ROOT}/manifests/[0-9a-f]{{40}}\.json\.gz")
DRAFT = re.compile(rf"{ROOT}/drafts/[0-9a-f]{{40}}\.(zarr|statistics)/(zarr\.json|c(/\d+)+)")


def draft(digest: str, suffix: str) -> str:
    return f"{ROOT}/drafts/{digest}.{suffix}"


def record(stage: str, digest: str) -> str:
    return f"{ROOT}/{stage}/{digest[:2]}/{digest}.zarr.zip"


def manifest(digest: str) -> str:
    return f"{ROOT}/manifests/{digest}.json.gz"


def require_format(store: str) -> None:
    """Raises InputError if a later release has used the store: we could not tell what its runs need."""
    for name in children(store):
        if re.fullmatch(r"v\d+", name) and int(name[1:]) > FORMAT and "runs" in children(f"{store}/{name}"):
            raise InputError(
                f"{redact(store)}: the store has format {name[1:]}, newer than {FORMAT}. "
                "Upgrade pottics_dask, or give another --store."
            )

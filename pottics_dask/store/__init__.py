"""Keys, records and model files."""

from pottics_dask.store.keys import Key, digest
from pottics_dask.store.records import Store

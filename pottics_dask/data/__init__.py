"""People's own images and labels: listing, reading, checking, and writing masks back."""

from pottics_dask.data.checks.inspection import Findings, inspect_sample
from pottics_dask.data.checks.surveys import Survey, survey
from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.inputs import open_inputs, open_sources
from pottics_dask.data.labels.encoding import VOID, Encoding, Label
from pottics_dask.data.labels.objects import number_objects
from pottics_dask.data.opening import open_dataset
from pottics_dask.data.outputs import contact_sheet, encode_mask, overlay
from pottics_dask.data.outside.files import find_outside
from pottics_dask.data.outside.probabilities import read_probabilities
from pottics_dask.data.outside.segments import read_segments
from pottics_dask.data.problems import DataProblem, abridged
from pottics_dask.data.reading import read_labels, read_objects, read_tags
from pottics_dask.data.splits import holdout, units
from pottics_dask.images.photos import DEFAULT_SIZE, read_image, working_image, working_labels, working_shape
from pottics_dask.io.source import Source

"""The Pottics CRF: labels on regions, and latent topics on the segments that contain them."""

from pottics_dask.crf.auto_context import AutoContext, mended_graph
from pottics_dask.crf.evidence import Partition, measure_evidence
from pottics_dask.crf.graph import CrfGraph, Evidence
from pottics_dask.crf.inference import Inference, Labelling
from pottics_dask.crf.model import Crf, infer
from pottics_dask.crf.potentials import CrfWeights
from pottics_dask.crf.start import Recipe

VERSION = 3  # in store keys: raise it when inference or learning gives other results

"""A small U-Net that trains and runs on a CPU. It takes arrays, and knows nothing of files or scales."""

from pottics_dask.network.crops import Tile, TilePool
from pottics_dask.network.inference import class_scores, likeliest, score_bands
from pottics_dask.network.inputs import CONTRAST_REACH, input_count, network_inputs
from pottics_dask.network.training import Lesson, first_network, learning_rates, train
from pottics_dask.network.unet import REACH, STRIDE, Network

VERSION = 1  # in store keys and model files: raise it when training or the scores change

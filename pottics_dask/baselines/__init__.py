"""The simpler methods that the CRF is compared with."""

from pottics_dask.baselines.bias import line_search_counts, tune_bias
from pottics_dask.baselines.topicless import potts_scores, segment_votes
from pottics_dask.baselines.voting import vote

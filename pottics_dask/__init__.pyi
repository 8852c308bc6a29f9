from .config import Config as Config
from .data import Dataset as Dataset
from .data import open_dataset as open_dataset
from .errors import InputError as InputError
from .evaluation import Evaluation as Evaluation
from .evaluation import Explanation as Explanation
from .evaluation import Scores as Scores
from .painting import paint as paint
from .segmenter import Segmenter as Segmenter

__version__: str

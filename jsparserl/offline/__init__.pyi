from .loading import load as load
from .log import Log as Log
from .log import from_arrays as from_arrays

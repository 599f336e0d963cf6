"""NumPy arrays from the containers that people keep numbers in.

Containers are known by their methods, since importing pandas and SciPy would slow every start.
"""

import math
from typing import Any

import numpy as np

from jsparserl.common import checks

REAL_KINDS = "biuf"  # of NumPy's types: booleans, integers and floats


def to_numpy(name: str, value: Any) -> np.ndarray:
    """`numpy.asarray`, also for the containers that it misreads. It may share the user's memory."""
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        value = [to_numpy(name, row) for row in value]
    elif is_sparse(value):
        checks.fits_memory(f"{name}, with its zeros,", 24 * math.prod(value.shape))
        value = value.toarray()
    elif np.ma.is_masked(value) and value.dtype.kind in REAL_KINDS:
        value = value.astype(np.float64).filled(np.nan)
    elif hasattr(value, "isna"):
        value = _from_pandas(name, value)
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices or arrays."""
    return hasattr(value, "tocoo")


def _from_pandas(name: str, value: Any) -> np.ndarray:
    if value.ndim == 2:
        columns = [_from_pandas(f"{name}'s column {key!r}", x) for key, x in value.items()]
        return np.array(columns).reshape(value.shape[::-1]).T
    array = np.asarray(value)
    if array.dtype.kind in REAL_KINDS:
        return array
    if value.dtype.kind not in REAL_KINDS:
        raise ValueError(
            f"{name} must hold real numbers, got {value.dtype}. pandas.get_dummies makes numbers "
            "of categories, and pandas.to_numeric of text"
        )
    return value.to_numpy(np.float64, na_value=np.nan)  # a nullable type

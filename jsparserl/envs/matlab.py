"""The variables of a MATLAB file, as the arrays that `from_arrays` takes."""

import zlib
from typing import Any, BinaryIO

import numpy as np

from jsparserl.common.containers import REAL_KINDS, is_sparse

_VECTORS = ("initial", "support", "rewards", "reward_range")


def variables(file: BinaryIO) -> dict[str, Any]:
    """What a .mat file up to version 7 holds, by name."""
    from scipy.io import matlab  # here, so that .npz files need not wait for it

    try:
        found = matlab.loadmat(file, spmatrix=False)
    except (matlab.MatReadError, OSError, IndexError, TypeError, ValueError, zlib.error):
        raise ValueError("this .mat file is truncated or damaged") from None
    return {name: value for name, value in found.items() if not name.startswith("__")}


def with_numpy_axes(arrays: dict[str, Any]) -> dict[str, Any]:
    """MATLAB has no arrays of one axis, so its rows and columns become vectors and lists."""
    shape = np.shape(arrays.get("transitions", ()))
    one_state = len(shape) == 3 and shape[0] == 1  # its rewards [1, A] are no vector

    def converted(key: str, value: Any) -> Any:
        if value.ndim != 2 or 1 not in value.shape:
            return value
        if value.dtype == object:  # a cell array, with a matrix for each action
            return _per_action(list(value.ravel()))
        if key in _VECTORS and not (key == "rewards" and one_state):
            return (value.toarray() if is_sparse(value) else value).ravel()
        return value

    return {key: converted(key, value) for key, value in arrays.items()}


def _per_action(matrices: list[Any]) -> list[Any]:
    """As sparse matrices, which `from_arrays` reads action by action also where S = A."""
    from scipy import sparse

    return [
        sparse.coo_array(x) if x.dtype.kind in REAL_KINDS and x.ndim == 2 else x for x in matrices
    ]

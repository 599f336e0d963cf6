"""Result files: netCDF, through xarray."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from jsparserl.common.files import PathLike, replacing
from jsparserl.results.result import Result

FORMAT = "jsparserl result"
FORMAT_VERSION = 1
_RECORD = "record_"


def to_dataset(result: Result) -> Any:
    """Attributes are text and numbers, since netCDF takes no booleans, None or dicts."""
    import xarray as xr

    records = {
        _RECORD + name: (("seed", *(f"{name}_axis{k}" for k in range(1, values.ndim))), values)
        for name, values in result.records.items()
    }
    return xr.Dataset(
        {
            "regret": (("seed", "episode"), result.curve),
            "unconverged": ("seed", result.unconverged),
            **records,
        },
        coords={
            "seed": result.settings["first_seed"] + np.arange(result.num_seeds),
            "episode": result.checkpoints,
        },
        attrs={
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "optimal_value": result.optimal_value,
            "settings": json.dumps(result.settings),
            "versions": json.dumps(result.versions),
        },
    )


def _from_dataset(dataset: Any) -> Result:
    if dataset["regret"].dims != ("seed", "episode"):
        raise ValueError("the axes have been rearranged")
    return Result(
        checkpoints=dataset["episode"].values,
        curve=dataset["regret"].values,
        unconverged=dataset["unconverged"].values,
        optimal_value=float(dataset.attrs["optimal_value"]),
        records={
            name.removeprefix(_RECORD): variable.values
            for name, variable in dataset.data_vars.items()
            if name.startswith(_RECORD)
        },
        settings=json.loads(dataset.attrs["settings"]),
        versions=json.loads(dataset.attrs["versions"]),
    )


def write_dataset(path: PathLike, dataset: Any) -> None:
    """Replaces `path` only once the new file is whole."""
    import h5netcdf
    import xarray as xr

    # HDF5 reports a full disk late and badly, so it writes to memory and Python to the disk.
    # `to_netcdf` would ask an open Dask client for a lock on that memory, and fail.
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        dataset.dump_to_store(xr.backends.H5NetCDFStore(file))
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def read_dataset(path: PathLike, kind: str, newest: int) -> Any:
    """Loads a file of ours whole, after checking its kind and format version."""
    import xarray as xr

    if not Path(path).is_file():
        raise ValueError(f"{path}: there is no such file")
    content = io.BytesIO(Path(path).read_bytes())  # HDF5 would fail on a file that is locked
    try:
        dataset = xr.load_dataset(content, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError):
        raise ValueError(f"{path}: it is truncated, damaged or not a netCDF file") from None
    if dataset.attrs.get("format") != kind:
        raise ValueError(f"{path}: it is not a {kind} file")
    if dataset.attrs["format_version"] > newest:
        raise ValueError(f"{path}: a newer jsparserl wrote this file; upgrade to read it")
    return dataset


def save_result(path: PathLike, result: Result) -> None:
    """Writes a result file."""
    write_dataset(path, to_dataset(result))


def load_result(path: PathLike) -> Result:
    """Reads what `Result.save` wrote."""
    dataset = read_dataset(path, FORMAT, FORMAT_VERSION)
    try:
        return _from_dataset(dataset)
    except (KeyError, ValueError):
        raise ValueError(f"{path}: parts of this result have been removed or changed") from None

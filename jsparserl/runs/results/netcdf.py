"""The files of results and studies: netCDF, through xarray."""

import io
from pathlib import Path
from typing import Any

from jsparserl.common.files import PathLike, replacing

FORMAT_VERSION = 1


def write(path: PathLike, dataset: Any) -> None:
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


def read(path: PathLike, *kinds: str, newest: int = FORMAT_VERSION) -> Any:
    """Loads a file of ours whole, after checking its format and that format's version."""
    import xarray as xr

    if not Path(path).is_file():
        raise ValueError(f"{path}: there is no such file")
    content = io.BytesIO(Path(path).read_bytes())  # HDF5 would fail on a file that is locked
    try:
        dataset = xr.load_dataset(content, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError):
        raise ValueError(f"{path}: it is truncated, damaged or not a netCDF file") from None
    if dataset.attrs.get("format") not in kinds:
        raise ValueError(f"{path}: it is not a {' or '.join(kinds)} file")
    if dataset.attrs["format_version"] > newest:
        raise ValueError(f"{path}: a newer jsparserl wrote this file; upgrade to read it")
    return dataset

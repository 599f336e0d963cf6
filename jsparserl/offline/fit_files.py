"""A fit's netCDF file. Version 1 has only the linear part and the penalty."""

import dataclasses
import json
from typing import Any

import numpy as np

from jsparserl.common.files import PathLike
from jsparserl.features.automatic import Basis
from jsparserl.offline.behaviour import Behaviour
from jsparserl.offline.columns import Feature
from jsparserl.offline.coverage import Leverage
from jsparserl.offline.memory import Seen
from jsparserl.regressors.dense import LeastSquares, Ridge
from jsparserl.regressors.sparse import ElasticNet, Lasso
from jsparserl.runs.results import netcdf

FORMAT, VERSION = "jsparserl fit", 2

_REGRESSORS = {kind.__name__: kind for kind in (Lasso, ElasticNet, Ridge, LeastSquares)}
_OWN_AXES = {
    "weights": ("stage", "action", "feature"),
    "intercepts": ("stage", "action"),
    "scales": ("feature",),
    "curves": ("stage", "action", "term"),
    "flags": ("action",),
    "ranges": ("level", "feature"),
    "survivals": ("feature",),
}
_SEEN_AXES = {"columns": ("hashed",), "prints": ("print",), "digest": ("byte",)}
_LEVERAGE_AXES = {
    "columns": ("kept",),
    "counts": ("action",),
    "centres": ("action", "kept"),
    "roots": ("action", "kept", "axis"),
}


def write(path: PathLike, fit: Any) -> None:
    """Everything but a user's own functions."""
    import xarray as xr

    arrays = {x: (axes, vars(fit)[x]) for x, axes in _OWN_AXES.items() if vars(fit)[x] is not None}
    if fit.leverage:
        arrays |= {x: (axes, getattr(fit.leverage, x)) for x, axes in _LEVERAGE_AXES.items()}
    if fit.seen:
        arrays |= {f"seen_{x}": (_SEEN_AXES.get(x, ()), y) for x, y in fit.seen._asdict().items()}
    if fit.behaviour:
        arrays["logits"] = ("behaviour_stage", "action", "behaviour_term"), fit.behaviour.logits
        if fit.behaviour.basis:
            sides = "behaviour_stage", "side", "action", "behaviour_slot"
            arrays["limits"] = sides, fit.behaviour.limits
    for owner, basis in ("basis", fit.basis), ("behaviour", fit.behaviour and fit.behaviour.basis):
        for name, axes in Basis.AXES.items() if basis else ():
            arrays[f"{owner}_{name}"] = tuple(f"{owner}_{x}" for x in axes), getattr(basis, name)
    about = {"labels": fit.labels.tolist(), "features": fit.features, **fit.settings}
    about["has_function"] = fit.function is not None
    if type(fit.regressor) in _REGRESSORS.values():
        fields = {x.name: getattr(fit.regressor, x.name) for x in dataclasses.fields(fit.regressor)}
        values = {name: np.asarray(value).tolist() for name, value in fields.items()}
        about["recipe"] = type(fit.regressor).__name__, values
    attributes = {"format": FORMAT, "format_version": VERSION, "about": json.dumps(about)}
    netcdf.write(path, xr.Dataset(arrays, attrs=attributes))


def read(path: PathLike) -> dict[str, Any]:
    """The fields of a `Fit`."""
    dataset = netcdf.read(path, FORMAT, newest=VERSION)
    settings, arrays = json.loads(dataset.about), {x: dataset[x].values for x in dataset}

    def basis(owner: str) -> Basis | None:
        if f"{owner}_columns" not in arrays:
            return None
        return Basis(**{name: arrays[f"{owner}_{name}"] for name in Basis.AXES})

    kind, arguments = settings.pop("recipe", (None, {}))
    return {name: arrays.get(name) for name in _OWN_AXES} | {
        "labels": np.array(settings.pop("labels")),
        "features": tuple(Feature(*parts) for parts in settings.pop("features")),
        "has_function": settings.pop("has_function", False),
        "settings": settings,
        "leverage": Leverage(*(arrays[x] for x in Leverage._fields)) if "roots" in arrays else None,
        "basis": basis("basis"),
        "seen": Seen(*(arrays[f"seen_{x}"] for x in Seen._fields))
        if "seen_digest" in arrays
        else None,
        "behaviour": Behaviour(arrays["logits"], basis("behaviour"), arrays.get("limits"))
        if "logits" in arrays
        else None,
        "regressor": _REGRESSORS[kind](**arguments) if kind in _REGRESSORS else None,
    }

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
_SEEN_AXES = {
    "columns": ("hashed",),
    "prints": ("print",),
    "modulus": (),
    "chance": (),
    "digest": ("byte",),
}
_BEHAVIOUR_AXES = {
    "logits": ("behaviour_stage", "action", "behaviour_term"),
    "limits": ("behaviour_stage", "side", "action", "behaviour_slot"),
}
_LEVERAGE_AXES = {
    "columns": ("kept",),
    "counts": ("action",),
    "centres": ("action", "kept"),
    "roots": ("action", "kept", "axis"),
}


def write(path: PathLike, fit: Any) -> None:
    """Everything but a user's own functions."""
    import xarray as xr

    arrays = _variables(fit, _OWN_AXES) | _variables(fit.leverage, _LEVERAGE_AXES)
    arrays |= _variables(fit.seen, _SEEN_AXES, "seen_") | _variables(fit.behaviour, _BEHAVIOUR_AXES)
    for own, basis in ("basis_", fit.basis), ("behaviour_", fit.behaviour and fit.behaviour.basis):
        axes = {name: tuple(own + axis for axis in x) for name, x in Basis.AXES.items()}
        arrays |= _variables(basis, axes, own)
    about = {"labels": fit.labels.tolist(), "features": fit.features, **fit.settings}
    about["has_function"] = fit.function is not None
    if type(fit.regressor) in _REGRESSORS.values():
        fields = {x.name: getattr(fit.regressor, x.name) for x in dataclasses.fields(fit.regressor)}
        values = {name: np.asarray(value).tolist() for name, value in fields.items()}
        about["recipe"] = type(fit.regressor).__name__, values
    attributes = {"format": FORMAT, "format_version": VERSION, "about": json.dumps(about)}
    netcdf.write(path, xr.Dataset(arrays, attrs=attributes))


def _variables(part: Any, axes: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The arrays that a part has, if there is such a part, as a Dataset takes them."""
    found = {name: getattr(part, name, None) for name in axes}
    return {prefix + name: (axes[name], x) for name, x in found.items() if x is not None}


def read(path: PathLike) -> dict[str, Any]:
    """The fields of a `Fit`."""
    dataset = netcdf.read(path, FORMAT, newest=VERSION)
    settings, arrays = json.loads(dataset.about), {x: dataset[x].values for x in dataset}

    def part(kind: Any, axes: dict[str, Any], prefix: str = "", **others: Any) -> Any:
        found = {name: arrays[prefix + name] for name in axes if prefix + name in arrays}
        return kind(**found, **others) if found else None

    reads = part(Basis, Basis.AXES, "behaviour_")

    kind, arguments = settings.pop("recipe", (None, {}))
    return {name: arrays.get(name) for name in _OWN_AXES} | {
        "labels": np.array(settings.pop("labels")),
        "features": tuple(Feature(*parts) for parts in settings.pop("features")),
        "has_function": settings.pop("has_function", False),
        "settings": settings,
        "leverage": part(Leverage, _LEVERAGE_AXES),
        "basis": part(Basis, Basis.AXES, "basis_"),
        "seen": part(Seen, _SEEN_AXES, "seen_"),
        "behaviour": part(Behaviour, _BEHAVIOUR_AXES, basis=reads),
        "regressor": _REGRESSORS[kind](**arguments) if kind in _REGRESSORS else None,
    }

"""A policy that was learned on a simulator, as the `Fit` that a log gives."""

from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.features.automatic import Basis
from jsparserl.offline.columns import Feature
from jsparserl.offline.fit import Fit
from jsparserl.offline.states import for_many
from jsparserl.runs.results.result import Result


def policy_of(result: Result, run: int, features: Any = None) -> Fit:
    """`Result.policy`."""
    if "policy" not in result.settings:
        raise ValueError(
            "this result holds no policy of a simulator: run with record='policy'. A table's "
            "policies are the probabilities in result.records['policy']."
        )
    run = checks.count("run", run, least=0, most=result.num_seeds - 1)
    own = {
        name.removeprefix("policy_"): record[run]
        for name, record in result.records.items()
        if name.startswith("policy_")
    }
    settings = {name: result.settings[name] for name in ("environment", "agent", "episodes")}
    settings |= result.settings["policy"]
    columns = tuple(Feature(name) for name in settings.pop("columns"))
    function = features or result.feature_function
    if (function is None) == ("state_axes" in settings):
        needs = "takes no `features`" if features else "needs its feature function, as `features`"
        raise ValueError(f"this policy {needs}")
    fields = _curved(own, len(columns)) if "curves" in own else _linear(own, settings)
    stages, actions = fields["intercepts"].shape
    discount = float(own["discount"]) if "discount" in own else None
    return Fit(
        **fields,
        labels=np.arange(actions),
        features=columns,
        settings=settings | {"horizon": stages if discount is None else None, "discount": discount},
        function=for_many(function, settings),
    )


def _curved(own: dict[str, np.ndarray], width: int) -> dict[str, Any]:
    basis, actions = Basis(**{name: own[name] for name in Basis.AXES}), len(own["curves"])
    return {
        "weights": np.zeros((1, actions, width)),
        "intercepts": np.full((1, actions), float(own["level"])),
        "scales": np.zeros(width),
        "basis": basis,
        "curves": own["curves"][None],
    }


def _linear(own: dict[str, np.ndarray], settings: dict[str, Any]) -> dict[str, Any]:
    weights = own["weights"].reshape(len(own["weights"]), -1, len(own["scales"]))
    # A feature that the last policy never saw vary still counts.
    scales, ranges = np.where(own["scales"] > 0, own["scales"], 1), own["ranges"]
    if actions := settings.get("paired_actions"):
        weights, intercepts = weights.repeat(actions, axis=1), np.zeros((len(weights), actions))
    else:
        weights, intercepts = weights[..., 1:], weights[..., 0]
        scales, ranges = scales[1:], ranges[:, 1:]
    return {"weights": weights, "intercepts": intercepts, "scales": scales, "ranges": ranges}

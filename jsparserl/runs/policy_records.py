"""What `record="policy"` keeps of a simulator's run, so that `Result.policy` can rebuild it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common import bits
from jsparserl.common.pytree import Array
from jsparserl.core.simulator import Move, Simulator
from jsparserl.features.base import Policy
from jsparserl.features.functions import PairFeatures
from jsparserl.runs.recorders import Named, Recorder

_EPISODES = 16


def recorded_policy(env: Any, report: dict[str, Array], policy: Policy) -> dict[str, Array]:
    """For a learner with a linear Q: its weights, and each feature's range under its policy."""
    if jnp.shape(report.get("weights", 0)) != (env.horizon, env.dim):
        raise ValueError(
            "on a simulator, the record 'policy' needs SparseQ, or an agent that reports weights "
            "[H, d], such as LassoFQI. A result cannot hold any other function."
        )

    def keep(move: Move) -> Array:
        row = env.actions.row(move.before.state, move.action)
        return jnp.where(move.before.terminated, jnp.nan, row)

    keys = bits.random_bits(0, (_EPISODES, 2))
    rows = jax.vmap(lambda key: env.play(key, policy, keep))(keys).reshape(-1, env.actions.width)
    ranges = jnp.stack([summary(rows, axis=0) for summary in (jnp.nanmin, jnp.nanmean, jnp.nanmax)])
    return {"weights": report["weights"], "ranges": ranges, "scales": jnp.nanstd(rows, axis=0)}


def policy_settings(env: Simulator, recorders: Iterable[Recorder]) -> dict[str, Any]:
    """What all the runs' policies share, as JSON values."""
    if not any(isinstance(x, Named) and x.name.lower() == "policy" for x in recorders):
        return {}
    features = env.actions
    is_paired = isinstance(features, PairFeatures)
    shared: dict[str, Any] = {
        "columns": list(features.names if is_paired else features.column_names)
    }
    if features.available is not None:
        shared["available"] = "given"
    if features.view is not None or is_paired:
        state = jax.eval_shape(env.reset, bits.key_bits(0)).state
        shared["state_axes"] = jax.tree.leaves(state)[0].ndim
    if is_paired:
        shared["paired_actions"] = env.num_actions
    return {"policy": shared}


def feature_function(loop: Any, settings: dict[str, Any]) -> Any:
    """The function from what a user holds to a recorded policy's columns, if it needs one."""
    if "state_axes" not in settings.get("policy", ()):
        return None
    features = loop.world.mdp.actions
    return (
        partial(_viewed, features.function, features.view) if features.view else features.function
    )


def _viewed(function: Any, view: Any, held: Any, *action: Array) -> Array:
    return function(view(held), *action)

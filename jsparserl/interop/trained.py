"""A policy that was trained elsewhere, as the table that `policy_value` takes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import distribution, real_array
from jsparserl.common.containers import to_numpy
from jsparserl.common.pytree import Array
from jsparserl.core.model import MDP
from jsparserl.interop.observations import Observer


def policy_table(
    mdp: MDP,
    policy: Any,
    *,
    observation: str = "index",
    with_time: bool = False,
    batched: bool = False,
    unavailable: str = "refuse",
) -> Array:
    """A trained policy as probabilities [S, A] or [H, S, A], for `policy_value` and `rollout`.

    The sink that `from_gymnasium` adds may be missing from a table, and a function is not asked
    about it, so a policy that was trained on the original environment fits as it is.

    Args:
        policy: actions [S] or [H, S]; probabilities [S, A] or [H, S, A]; or a function from an
            observation to an action or to probabilities [A]. A function must not sample: it is
            asked everything twice, and refused if its answers differ.
        observation: what the function is shown, as for `to_gymnasium`.
        with_time: likewise. The function is then asked at every stage.
        batched: whether the function takes many observations along a first axis.
        unavailable: what weight on an action that the state lacks means: "refuse", "uniform" to
            spread it over the state's actions as the adapters do, or "mask" to drop it and
            rescale the rest.

    >>> import jsparserl as jsr
    >>> moves = [[[1, 0], [0, 1]], [[1, 0], [0, 1]]]  # action a leads to state a
    >>> mdp = jsr.envs.from_arrays(moves, rewards=[0, 1], horizon=3)
    >>> float(jsr.policy_value(mdp, policy_table(mdp, lambda state: 1 - state)))
    1.0
    """
    observer = Observer(mdp, observation, with_time)
    batched = checks.flag("batched", batched)
    unavailable = checks.choice("rule for unavailable", unavailable, ("refuse", "uniform", "mask"))
    mdp = jax.device_get(mdp)
    needed = mdp.num_states - _ends_in_a_sink(mdp)
    if callable(policy):
        stages = mdp.horizon if observer.with_time else 1
        checks.fits_memory("the policy's table", 40 * stages * mdp.rewards.size)
        shown = (observer(np.arange(needed), np.full(needed, time)) for time in range(stages))
        rules: Array = np.stack([_ask(policy, each, batched, mdp.num_actions) for each in shown])
        rules = rules if observer.with_time else rules[0]
    else:
        rules = _read(policy, mdp, needed)

    table = np.broadcast_to(mdp.known.actions.uniform(), (*rules.shape[:-2], *mdp.rewards.shape))
    table = table.astype(np.float64)
    table[..., : rules.shape[-2], :] = rules
    checked = np.asarray(distribution("policy", mdp.with_empty_rows_filled(table)))
    return _on_available(checked, mdp.available, unavailable)


def _ends_in_a_sink(mdp: Any) -> bool:
    """Whether the last state pays nothing and is never left, so that no choice matters there."""
    last, dynamics = mdp.num_states - 1, mdp.dynamics
    successors = np.arange(last + 1) if dynamics.successors is None else dynamics.successors[last]
    leaves = (dynamics.probabilities[last] > 0) & (successors != last)
    return last > 0 and not leaves[mdp.available[last]].any() and not mdp.rewards[last].any()


def _ask(policy: Callable[[Any], Any], shown: Array, batched: bool, actions: int) -> Any:
    def answers() -> Array:
        # Copies, since a function may change its argument or reuse its result's buffer.
        replies = policy(shown.copy()) if batched else [_held(policy(x)) for x in shown.copy()]
        return real_array("the policy's answers", replies)

    first, count = answers(), len(shown)
    if first.shape not in ((count,), (count, 1), (count, actions)):
        got = first.shape if batched else first.shape[1:]
        raise ValueError(
            f"the policy must return an action or {actions} probabilities for each observation, "
            f"got shape {list(got)}" + f" for {count} of them" * batched
        )
    if not np.allclose(first, answers(), rtol=0, atol=1e-6):
        raise ValueError(
            "the policy gave two answers to one observation, so it samples or has a memory. "
            "Make it return its probabilities, or its greedy action."
        )
    if first.shape == (count, actions) and (actions > 1 or first.all()):
        return first
    return _certain(first.reshape(count), actions)


def _held(reply: Any) -> Array:
    if isinstance(reply, tuple) and not all(map(np.isscalar, reply)):
        raise ValueError("the policy returned a tuple: return only its action or probabilities")
    return to_numpy("the policy's answers", reply).copy()


def _read(policy: Any, mdp: MDP, needed: int) -> Array:
    table, (states, actions), horizon = real_array("policy", policy), mdp.rewards.shape, mdp.horizon

    def fits(*last: int) -> bool:
        return any(table.shape in ((n, *last), (horizon, n, *last)) for n in (states, needed))

    as_actions, as_probabilities = fits(), fits(actions)
    if as_actions and as_probabilities:
        as_actions = to_numpy("policy", policy).dtype.kind in "iu"
        if as_actions and (table.sum(axis=-1) == 1).all():
            raise ValueError(
                f"a policy of shape {list(table.shape)} could hold actions or probabilities. "
                f"Pass np.eye({actions})[policy] for actions, or floats for probabilities."
            )
    if as_actions:
        return _certain(table, actions)
    if as_probabilities:
        return table
    raise ValueError(
        "policy must be a function, actions [S] or [H, S], or probabilities [S, A] or [H, S, A], "
        f"with H = {horizon}, S = {states} and A = {actions}; got shape {list(table.shape)}"
    )


def _certain(chosen: Array, actions: int) -> Array:
    rules = chosen[..., None] == np.arange(actions)
    if (stray := ~rules.any(axis=-1)).any():
        place = checks.first_place(stray)
        raise ValueError(
            f"the policy's action in state {place[-1]} must be a whole number from 0 to "
            f"{actions - 1}, got {chosen[place]:g}"
        )
    return rules.astype(np.float64)


def _on_available(table: Array, available: Array, rule: str) -> Array:
    kept = table * available
    misplaced = table - kept
    if not misplaced.any():
        return table
    if rule == "refuse":
        *_, state, action = checks.first_place(misplaced > 0)
        raise ValueError(
            f"the policy gives weight to action {action}, which state {state} lacks. Pass "
            "unavailable='uniform' if it was trained in an adapter without the action mask, or "
            "unavailable='mask' if its probabilities were masked."
        )
    if rule == "uniform":
        shares = available / available.sum(axis=-1, keepdims=True)
        return kept + misplaced.sum(axis=-1, keepdims=True) * shares
    totals = kept.sum(axis=-1, keepdims=True)
    if not totals.all():
        state = checks.first_place(totals == 0)[-2]
        raise ValueError(f"the policy gives no weight to any action that state {state} has")
    return kept / totals

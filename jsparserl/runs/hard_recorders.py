"""Recorders for the proof of Theorem 3.4, for any learner on the hard instance or its table."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Stop
from jsparserl.common.pytree import Array, is_traced
from jsparserl.core.data.transitions import Episodes, Transitions
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy
from jsparserl.runs.evaluation.search import failures_before_success
from jsparserl.runs.recorders import Ending, Phase, Recorder
from jsparserl.theory import hard_measures
from jsparserl.theory.hard_layout import INFORMATIVE, START, STATES, gates_of


class _Notes(NamedTuple):
    found: Array
    misses: Array  # the episodes before the gate was found
    total: Array


@dataclasses.dataclass(frozen=True)
class BeforeGate(Recorder):
    """Sums something over the episodes before the learner first passes the right gate."""

    def per_episode(self, mdp: MDP, policy: Policy) -> Array:
        """What an episode that misses the gate adds."""
        return jnp.zeros(())

    def start(self, mdp: MDP) -> _Notes:
        gates_of(mdp.known, "the lower bound's proof")
        total = jnp.zeros(jax.eval_shape(self.per_episode, mdp, mdp.exploratory).shape)
        return _Notes(jnp.bool_(False), jnp.zeros((), int), total)

    def observe(self, key: Array, mdp: MDP, notes: _Notes, phase: Phase) -> _Notes:
        misses = jnp.where(notes.found, 0, _misses(key, mdp, phase)).astype(notes.misses.dtype)
        total = notes.total + misses * self.per_episode(mdp, phase.policy)
        return _Notes(notes.found | (misses < phase.length), notes.misses + misses, total)


@dataclasses.dataclass(frozen=True)
class StoppingTime(BeforeGate):
    """τ_k: the first episode that passes the right gate, or N if `found_gate` is false."""

    def finish(self, notes: _Notes, ending: Ending) -> dict[str, Array]:
        return {"stopping_time": notes.misses + notes.found, "found_gate": notes.found}


@dataclasses.dataclass(frozen=True)
class Measurements(BeforeGate):
    """Σ E zⱼ² for every j or, given `places`, Σ E zᵢzⱼ among those. Eq. 3.5 takes their mean."""

    places: tuple[int, ...] | None = None

    def per_episode(self, mdp: MDP, policy: Policy) -> Array:
        if self.places is None:
            return hard_measures.squares(mdp.known, policy)
        return hard_measures.products(mdp.known, policy, np.array(self.places))

    def finish(self, notes: _Notes, ending: Ending) -> dict[str, Array]:
        return {"measurements": notes.total}


@dataclasses.dataclass(frozen=True)
class Divergence(BeforeGate):
    """Its mean over seeds is the KL to the alternative whose z̃ has these signs in these places."""

    places: tuple[int, ...]
    signs: tuple[float, ...]

    def per_episode(self, mdp: MDP, policy: Policy) -> Array:
        return hard_measures.divergence(mdp, policy, np.array(self.places), np.array(self.signs))

    def finish(self, notes: _Notes, ending: Ending) -> dict[str, Array]:
        return {"kl": notes.total}


def _misses(key: Array, mdp: MDP, phase: Phase) -> Array:
    """A phase's episodes before its first through the gate.

    It must agree with what the learner saw, so it is read from the data. Only for the episodes
    that count in the regret but were never drawn is it drawn here.
    """
    data = phase.data.transitions() if isinstance(phase.data, Episodes) else phase.data
    if isinstance(data, Stop):
        if is_traced(data.state) or data.state != INFORMATIVE:
            raise ValueError("τ_k is not known for a search that looks for another state than xi")
        return data.episodes - data.reached
    informative = (jnp.arange(len(STATES)) == INFORMATIVE).astype(float)
    opening = mdp.known.per_stage(phase.policy)[0]
    chance = mdp.known.actions.mean(opening, mdp.dynamics.expect(informative))[START]
    if data is None:
        return failures_before_success(key, chance, phase.length)

    folds, (placing, continuing) = len(jax.tree.leaves(data)[0]), jax.random.split(key)
    lengths, misses = jax.vmap(lambda key, index: _fold_misses(key, mdp, data.fold(index)))(
        jax.random.split(placing, folds), jnp.arange(folds)
    )
    undrawn = failures_before_success(continuing, chance, phase.length - lengths.sum())
    in_vain = jnp.concatenate([jnp.ones(1, int), jnp.cumprod(misses == lengths, dtype=int)])
    return jnp.sum(in_vain * jnp.append(misses, undrawn))


def _fold_misses(key: Array, mdp: MDP, fold: Any) -> tuple[Array, Array]:
    """A fold's episodes, and how many of them come before its first through the gate."""
    length = fold.weights().sum().astype(int) // mdp.horizon
    passed = fold.replace(rewards=None).total((jnp.arange(len(STATES)) == INFORMATIVE).astype(int))
    if isinstance(fold, Transitions):
        return length, jnp.where(passed.any(), jnp.argmax(passed) // mdp.horizon, length)
    # Counts have lost the order, and every order is as likely: the wait is beta-binomial.
    hits, (first, second) = passed.reshape(len(STATES), -1)[START].sum(), jax.random.split(key)
    share = -jnp.expm1(-jax.random.exponential(first) / jnp.maximum(hits, 1))
    wait = jax.random.binomial(second, length - hits, jnp.where(share > 0, share, 1e-30))
    return length, jnp.where(hits > 0, wait.astype(int), length)

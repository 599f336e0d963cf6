"""Diagnostics of each seed, for `record=`. Unlike agents, they may look at the dynamics."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common import checks
from jsparserl.common.pytree import Array, matmul
from jsparserl.features.base import Policy
from jsparserl.mdp.model import MDP
from jsparserl.mdp.planning import optimum, state_gaps
from jsparserl.runs.oracles import active_set
from jsparserl.runs.simulation import record_items
from jsparserl.theory.covariances import has_own_indicators


class Phase(NamedTuple):
    """A phase as it was played."""

    policy: Policy
    start: Array  # the episodes before it
    length: Array
    gap: Array  # the regret of each of its episodes
    data: Any  # what the agent was given; None in the last phase


class Ending(NamedTuple):
    """The end of a seed's run."""

    mdp: MDP
    report: dict[str, Array]  # the agent's own diagnostics
    last: Phase


@dataclasses.dataclass(frozen=True)
class Recorder:
    """Follows a run phase by phase, and returns named arrays. Subclasses are frozen dataclasses."""

    def start(self, mdp: MDP) -> Any:
        """Its first notes: any pytree."""
        return None

    def observe(self, key: Array, mdp: MDP, notes: Any, phase: Phase) -> Any:
        """Its notes after a phase."""
        return notes

    def finish(self, notes: Any, ending: Ending) -> dict[str, Array]:
        """What goes into `result.records`."""
        raise NotImplementedError


def _policy(ending: Ending) -> Array:
    if not ending.mdp.known.is_tabular:
        raise ValueError("the record 'policy' needs listed actions, and this MDP's are structured")
    return ending.last.policy


def _value_error(ending: Ending) -> Array:
    """‖V*₁ − V^π₁‖∞ of the last policy, over all states: what Lemma A.1 bounds."""
    mdp = ending.mdp
    return state_gaps(mdp, optimum(mdp).advantages, ending.last.policy)[0].max()


def _weight_error(ending: Ending) -> Array:
    """‖ŵ_h − w̄_h‖₁ for each stage, with w̄_h = ψ·clip(V_ŵ of h + 1): what Lemma B.1 bounds."""
    mdp, actions = ending.mdp, ending.mdp.known.actions
    weights = _weights(ending, "weight_error")
    values = jax.vmap(lambda stage: actions.best(actions.score(stage)))(weights[1:])
    following = jnp.pad(jnp.clip(values, *mdp.known.value_range(mdp.horizon)), ((0, 1), (0, 0)))
    if has_own_indicators(mdp):
        truth = jax.vmap(lambda v: (mdp.dynamics.expect(v) * mdp.available).reshape(-1))(following)
    elif mdp.psi is not None:
        truth = matmul(following, mdp.psi.T)
    else:
        raise ValueError(f"the record 'weight_error' needs the MDP's psi. {_RECOVER}")
    return jnp.abs(weights - truth).sum(axis=1)


def _support_errors(ending: Ending) -> tuple[Array, Array]:
    """The number of active features that no stage chose, and of others that some stage chose."""
    chosen, active = (_weights(ending, "support recovery") != 0).any(axis=0), active_set(ending.mdp)
    if active is None:
        raise ValueError(f"support recovery needs the MDP's support. {_RECOVER}")
    return jnp.sum(active & ~chosen), jnp.sum(chosen & ~active)


def _weights(ending: Ending, user: str) -> Array:
    if jnp.shape(ending.report.get("weights", 0)) != (ending.mdp.horizon, ending.mdp.dim):
        raise ValueError(f"{user} needs an agent that reports weights [H, d], such as LassoFQI")
    return ending.report["weights"]


_RECOVER = (
    "Give it to the constructor, or recover it: fit = theory.linearity(mdp), and then "
    "mdp.replace(psi=fit.psi, support=fit.support)."
)
MEASURES: dict[str, Callable[[Ending], Array]] = {
    "gap": lambda ending: ending.last.gap,
    "policy": _policy,
    "value_error": _value_error,
    "weight_error": _weight_error,
    "missed_features": lambda ending: _support_errors(ending)[0],
    "false_features": lambda ending: _support_errors(ending)[1],
    "support_recovered": lambda ending: sum(_support_errors(ending)) == 0,
}


@dataclasses.dataclass(frozen=True)
class Named(Recorder):
    """One of `MEASURES`, or an entry of the agent's report."""

    name: str

    def finish(self, notes: Any, ending: Ending) -> dict[str, Array]:
        # The proof's names are listed for the error message: `as_recorders` has taken them out.
        name = checks.choice("record", self.name, [*ending.report, *MEASURES, *_of_the_proof()])
        return {name: ending.report[name] if name in ending.report else MEASURES[name](ending)}


def as_recorders(record: Any) -> tuple[Recorder, ...]:
    """From a name, a Recorder, or several of them."""
    items = record_items(record)
    if not all(isinstance(item, str | Recorder) for item in items):
        raise ValueError(f"record takes names such as 'weights' or 'gap', got {record!r}")
    named = {checks.plain(name): recorder for name, recorder in _of_the_proof().items()}
    return tuple(
        named.get(checks.plain(item), Named(item)) if isinstance(item, str) else item
        for item in items
    )


def _of_the_proof() -> dict[str, Recorder]:
    from jsparserl.lower_bound.recorders import RECORDERS  # late, as they subclass Recorder

    return RECORDERS

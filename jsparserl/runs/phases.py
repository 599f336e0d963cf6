"""The regret loop of one seed on an MDP: plan, collect data, update, accumulate the regret."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.agents.protocol import Agent, Until
from jsparserl.common import bits
from jsparserl.common.compilation.parts import part
from jsparserl.common.parameters import Parameters
from jsparserl.common.pytree import Array, static
from jsparserl.core.model import MDP
from jsparserl.core.planning import optimum
from jsparserl.runs.collect import Collector
from jsparserl.runs.evaluation.cumulative import CumulativeRegret
from jsparserl.runs.evaluation.exact import ExactEvaluator
from jsparserl.runs.evaluation.rollouts import Estimate
from jsparserl.runs.evaluation.search import search
from jsparserl.runs.measures import mdp_measures
from jsparserl.runs.oracles import consult
from jsparserl.runs.recorders import Ending, Phase
from jsparserl.runs.simulation import Loop, Outcome


class World(NamedTuple):
    """An MDP or a simulator, with what is worked out once for it."""

    mdp: Any
    evaluator: Any  # an ExactEvaluator, or a simulator's RolloutEvaluator
    oracles: dict[str, Any]


class _Carry(NamedTuple):
    state: Any
    regret: CumulativeRegret
    notes: tuple[Any, ...]
    noise: Estimate | None  # in a simulator, the sum of the phases' estimates


def instance_key(key: Array) -> Array:
    """The key of a seed's MDP in a family. It is the same for every agent."""
    return jax.random.fold_in(key, 0)


class PhaseLoop(Loop):
    """The loop for MDPs and simulators."""

    world: World | None  # None for a family
    phases: Array
    longest: Array
    collect: Collector
    family: Callable[[Array], MDP] | None = static()
    updates: int = static()  # 0, 1, or 2 for any larger number; an opening search is not counted
    opens_with_search: bool = static()

    def run(self, key: Array) -> Outcome:
        agent, stream = self.agent.build(), bits.key_bits(jax.random.fold_in(key, 1))
        world, records = (self.world, {}) if self.world else self._member(key, agent)
        carry = _Carry(
            agent.init(
                jax.random.fold_in(key, 2), world.mdp.known, world.oracles, self.checkpoints[-1]
            ),
            CumulativeRegret.open(self.checkpoints),
            tuple(recorder.start(world.mdp) for recorder in self.recorders),
            None if world.mdp.known.is_finite else Estimate.zero(),
        )

        def advance(index: Array | int, carry: _Carry) -> _Carry:
            return self._phase(world, stream, index, carry, last=False)[0]

        first = int(self.opens_with_search)
        if self.opens_with_search:
            carry = advance(0, carry)
        # Outside a loop the first policy stays shared between seeds, and parts compile apart.
        if self.updates == 1:
            carry = advance(first, carry)
        elif self.updates:
            carry = jax.lax.fori_loop(first, self.phases - 1, advance, carry)
        carry, last = self._phase(world, stream, self.phases - 1, carry, last=True)

        if carry.noise:
            records = {"evaluation_variance": carry.noise.variance, "fault": carry.noise.fault}
        report = agent.report(carry.state)
        ending = Ending(world.mdp, report, mdp_measures(world.mdp, world.evaluator, report, last))
        return self.conclude(carry.regret.curve, carry.notes, ending, records)

    def _member(self, key: Array, agent: Agent) -> tuple[World, dict[str, Array]]:
        assert self.family is not None
        mdp = jax.tree.map(jnp.asarray, self.family(instance_key(key)))
        solved = optimum(mdp)
        world = World(mdp, ExactEvaluator(solved.gaps), consult(mdp, agent.oracles))
        return world, {"optimal_value": solved.value}

    def _phase(
        self, world: World, stream: Array, index: Array | int, carry: _Carry, last: bool
    ) -> tuple[_Carry, Phase]:
        (mdp, evaluator, _), (state, regret, notes, noise) = world, carry
        counters = jnp.asarray(index, jnp.uint32), jnp.arange(5, dtype=jnp.uint32)
        keys = jnp.stack(bits.threefry(stream, *counters), axis=-1)
        planning, playing, learning, recording, evaluating = keys

        policy, asked = self.agent.build().plan(bits.as_key(planning), state)
        policy = mdp.known.playable(policy)
        if self.agent.token and mdp.known.is_tabular:  # only a user's agent leaves rows empty
            policy = mdp.with_empty_rows_filled(policy)
        left = self.checkpoints[-1] - regret.played
        data: Any
        if isinstance(asked, Until):
            if last:
                raise ValueError("the last phase runs until episode N: it cannot be an Until")
            data, gaps = search(bits.as_key(playing), mdp, evaluator, policy, asked, left)
            length, valid = data.episodes, mdp.known.actions.is_valid(policy)
        else:
            length = left if last else jnp.clip(asked, 0, left).astype(left.dtype)
            valid = last | (length <= self.longest)
            data = None if last else self.collect(playing, mdp, policy, length)
            if noise is None:
                gaps = self.collect.regret(evaluator, mdp, policy)
            else:
                estimate = evaluator.estimate(evaluating, mdp, policy, data)
                gaps, noise = estimate.mean, noise.plus(estimate, length)
        if not last:
            state = _update(self.agent, learning, state, data)

        after = regret.accumulate(self.checkpoints, length, jnp.where(valid, gaps, jnp.nan))
        gap = gaps if gaps.ndim == 0 else (after.total - regret.total) / jnp.maximum(length, 1)
        phase = Phase(policy, regret.played, length, gap, data)
        notes = self.observe(bits.as_key(recording), mdp, notes, phase)
        return _Carry(state, after, notes, noise), phase


def _update(agent: Parameters, key: Array, state: Any, data: Any) -> Any:
    """A user's state may hold Python values that `jit` would turn into arrays."""
    return (_learn.__wrapped__ if agent.token else _learn)(agent, key, state, data)  # type: ignore[attr-defined]


@part
def _learn(agent: Parameters, key: Array, state: Any, data: Any) -> Any:
    return agent.build().update(bits.as_key(key), state, data)

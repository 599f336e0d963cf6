"""The regret loop of one seed: plan, charge the exact gap, collect data, update."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.agents.protocol import Until
from jsparserl.common import bits
from jsparserl.common.pytree import Array
from jsparserl.evaluation.cumulative import CumulativeRegret
from jsparserl.evaluation.search import search
from jsparserl.mdp.model import MDP
from jsparserl.mdp.planning import optimum
from jsparserl.runs.collect import Collector
from jsparserl.runs.oracles import consult
from jsparserl.runs.recorders import Ending, Phase, Recorder
from jsparserl.runs.simulation import Outcome, Parameters


class World(NamedTuple):
    """An MDP with what is worked out once for it."""

    mdp: MDP
    advantages: Any
    oracles: dict[str, Any]


class Inputs(NamedTuple):
    """The data of a job: changing it compiles nothing."""

    world: World | None  # None for a family
    parameters: Parameters
    episodes: Array
    phases: Array
    longest: Array
    checkpoints: Array


class _Carry(NamedTuple):
    state: Any
    ledger: CumulativeRegret
    notes: tuple[Any, ...]


def instance_key(key: Array) -> Array:
    """The key of a seed's MDP in a family. It is the same for every agent."""
    return jax.random.fold_in(key, 0)


@dataclasses.dataclass(frozen=True)
class PhaseLoop:
    """The program for MDPs. Its fields are all that is fixed at compile time."""

    collect: Collector
    updates: int  # 0, 1, or 2 for any larger number; an opening search is not counted
    recorders: tuple[Recorder, ...]
    family: Callable[[Array], MDP] | None
    opens_with_search: bool = False

    def __call__(self, key: Array, inputs: Inputs) -> Outcome:
        agent, records = inputs.parameters.agent(), {}
        if inputs.world is not None:
            mdp, advantages, oracles = inputs.world
        elif self.family is not None:
            mdp = jax.tree.map(jnp.asarray, self.family(instance_key(key)))
            solved = optimum(mdp)
            advantages, oracles = solved.advantages, consult(mdp, agent.oracles)
            records["optimal_value"] = solved.value

        def play(index: Array, carry: _Carry, last: bool) -> tuple[_Carry, Phase]:
            counters = jnp.asarray(index, jnp.uint32), jnp.arange(4, dtype=jnp.uint32)
            keys = jnp.stack(bits.threefry(stream, *counters), axis=-1)
            planning, playing, learning, recording = map(bits.as_key, keys)

            policy, asked = agent.plan(planning, carry.state)
            policy = mdp.known.actions.checked(jax.tree.map(jnp.asarray, policy), mdp.horizon)
            start = carry.ledger.played
            left = inputs.episodes - start
            data: Any
            if isinstance(asked, Until):
                if last:
                    raise ValueError("the last phase runs until episode N: it cannot be an Until")
                data, gaps = search(playing, mdp, advantages, policy, asked, left)
                length, valid = data.episodes, mdp.known.actions.is_valid(policy)
            else:
                length = left if last else jnp.clip(asked, 0, left).astype(left.dtype)
                data = None if last else self.collect(playing, mdp, policy, length)
                gaps = self.collect.gap(mdp, advantages, policy)
                valid = last | (length <= inputs.longest)
            gaps = jnp.where(valid, gaps, jnp.nan)

            if gaps.ndim == 0:
                gap, ledger = gaps, carry.ledger.accumulate(inputs.checkpoints, length, gaps)
            else:
                ledger = carry.ledger.accumulate_each(inputs.checkpoints, length, gaps)
                gap = (ledger.total - carry.ledger.total) / jnp.maximum(length, 1)
            phase = Phase(policy, start, length, gap, data)
            state = carry.state if last else agent.update(learning, carry.state, data)
            notes = tuple(
                recorder.observe(recording, mdp, kept, phase)
                for recorder, kept in zip(self.recorders, carry.notes, strict=True)
            )
            return _Carry(state, ledger, notes), phase

        stream = bits.key_bits(jax.random.fold_in(key, 1))
        carry = _Carry(
            agent.init(jax.random.fold_in(key, 2), mdp.known, oracles, inputs.episodes),
            CumulativeRegret.open(inputs.checkpoints),
            tuple(recorder.start(mdp) for recorder in self.recorders),
        )
        first = int(self.opens_with_search)
        if self.opens_with_search:
            carry = play(0, carry, last=False)[0]
        # Outside a loop the first policy stays shared between seeds, and so do its tables.
        if self.updates == 1:
            carry = play(first, carry, last=False)[0]
        elif self.updates:
            carry = jax.lax.fori_loop(
                first, inputs.phases - 1, lambda index, carry: play(index, carry, False)[0], carry
            )
        carry, phase = play(inputs.phases - 1, carry, last=True)

        report = agent.report(carry.state)
        for recorder, notes in zip(self.recorders, carry.notes, strict=True):
            records |= recorder.finish(notes, Ending(mdp, report, phase))
        return Outcome(carry.ledger.curve, jnp.int32(report.get("unconverged", 0)), records)

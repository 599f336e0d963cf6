"""The regret loop of one seed on an MDP: plan, collect data, update, accumulate the regret."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.agents.protocol import Agent, Stop, Until
from jsparserl.common import bits, user_code
from jsparserl.common.compilation.stages import Stage, inline
from jsparserl.common.pytree import Array, static
from jsparserl.core.model import MDP
from jsparserl.core.planning import optimum
from jsparserl.runs.collect import Collector, History
from jsparserl.runs.evaluation.cumulative import CumulativeRegret
from jsparserl.runs.evaluation.exact import Estimate, ExactEvaluator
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


class _Account(NamedTuple):
    """The phases so far."""

    stream: Array  # the bits from which each phase's keys are made
    phases: Array  # their number
    regret: CumulativeRegret
    noise: Estimate  # the sum of their estimates
    notes: tuple[Any, ...]  # the recorders'


class _Carry(NamedTuple):
    state: Any  # the agent's
    history: History | None
    account: _Account


class _Keys(NamedTuple):
    planning: Array
    playing: Array
    learning: Array
    recording: Array
    evaluating: Array


class _Played(NamedTuple):
    keys: _Keys
    policy: Any
    length: Array
    estimate: Estimate  # of one episode
    data: Any  # None in the last phase


def instance_key(key: Array) -> Array:
    """The key of a seed's MDP in a family. It is the same for every agent."""
    return jax.random.fold_in(key, 0)


class PhaseLoop(Loop):
    """The loop for MDPs and simulators."""

    world: World | None  # None for a family
    phases: Array
    longest: Array
    kept: Array  # [phases] or [1]: the most episodes of each that a `History` takes
    collect: Collector
    family: Callable[[Array], MDP] | None = static()
    updates: int = static()  # 0, 1, or 2 for any larger number; an opening search is not counted
    opens_with_search: bool = static()
    history: int | None = static()  # if the agent gets all its data, room for so many episodes

    def version(self) -> Hashable:
        others = user_code.version_of(self.replace(world=None))
        return others or (self.world and self.world.mdp.version())

    def run(self, stage: Stage, key: Array) -> Outcome:
        # In a simulator a user's policy may be a closure, which cannot pass between programs.
        is_finite = self.world is None or self.world.mdp.known.is_finite
        if stage is not inline and not is_finite and user_code.holds_users_code(self.agent):
            return stage(PhaseLoop.run, self, inline, key)

        world, carry, records = stage(PhaseLoop._open, self, key, light=self.family is None)
        # Outside a loop the first policy stays shared between seeds, and stages compile apart.
        for _ in range(self.opens_with_search + (self.updates == 1)):
            carry = self._advance(stage, world, carry)
        if self.updates > 1:
            carry = stage(PhaseLoop._middle, self, world, carry)
        played = self._play(stage, world, carry, last=True)
        return stage(PhaseLoop._close, self, world, carry, played, records, light=True)

    def _open(self, key: Array) -> tuple[World, _Carry, dict[str, Array]]:
        key = bits.as_key(key)
        world, records = (self.world, {}) if self.world else self._member(key)
        mdp, episodes = world.mdp, self.checkpoints[-1]
        state = self.agent.init(jax.random.fold_in(key, 2), mdp.known, world.oracles, episodes)
        account = _Account(
            bits.key_bits(jax.random.fold_in(key, 1)),
            jnp.zeros((), jnp.uint32),
            CumulativeRegret.open(self.checkpoints),
            Estimate.zero(),
            tuple(recorder.start(mdp) for recorder in self.recorders),
        )
        history = None if self.history is None else self.collect.history(mdp, self.history)
        return world, _Carry(state, history, account), records

    def _member(self, key: Array) -> tuple[World, dict[str, Array]]:
        assert self.family is not None
        mdp = jax.tree.map(jnp.asarray, self.family(instance_key(key)))
        solved = optimum(mdp)
        world = World(mdp, ExactEvaluator(solved.gaps), consult(mdp, self.agent.oracles))
        return world, {"optimal_value": solved.value}

    def _middle(self, world: World, carry: _Carry) -> _Carry:
        first, stop = int(self.opens_with_search), self.phases - 1
        return jax.lax.fori_loop(first, stop, lambda _, x: self._advance(inline, world, x), carry)

    def _advance(self, stage: Stage, world: World, carry: _Carry) -> _Carry:
        """A phase, and the agent's update after it."""
        (state, history, account), played = carry, self._play(stage, world, carry, last=False)
        data = played.data
        if history is not None and not isinstance(data, Stop):
            arguments = history, data, played.length, self.kept, account.phases
            history = stage(History.extended, *arguments, light=True)
            data = history.data
        state = stage(_learn, self.agent, played.keys.learning, state, data)
        account = stage(PhaseLoop._count, self, world.mdp, account, played, light=True)[0]
        return _Carry(state, history, account)

    def _play(self, stage: Stage, world: World, carry: _Carry, last: bool) -> _Played:
        keys = stage(_phase_keys, carry.account.stream, carry.account.phases, light=True)
        arguments = self, keys.planning, world.mdp, carry.state, carry.account.regret.played, last
        policy, length = stage(PhaseLoop._plan, *arguments, light=True)
        mdp, evaluator = world.mdp.without_vectors(), world.evaluator  # the same stages for any d
        if isinstance(length, Until):
            stop, estimate = stage(_search, keys.playing, mdp, evaluator, policy, length)
            return _Played(keys, policy, stop.episodes, estimate, stop)
        data = None if last else self.collect(stage, keys.playing, mdp, policy, length)
        rewards = getattr(data, "rewards", None)
        estimate = stage(type(evaluator).estimate, evaluator, keys.evaluating, mdp, policy, rewards)
        return _Played(keys, policy, length, estimate, data)

    def _plan(self, key: Array, mdp: Any, state: Any, played: Array, last: bool) -> tuple[Any, Any]:
        """The phase's policy, and its length or its search."""
        policy, asked = self.agent.plan(bits.as_key(key), state)
        policy = mdp.known.playable(policy)
        if user_code.holds_users_code(self.agent):  # ours leave nothing out
            policy = mdp.completed(policy)
        left = self.checkpoints[-1] - played
        if not isinstance(asked, Until):
            return policy, left if last else jnp.clip(asked, 0, left).astype(left.dtype)
        if last:
            raise ValueError("the last phase runs until episode N: it cannot be an Until")
        return policy, asked._replace(most=jnp.clip(asked.most, 0, left).astype(left.dtype))

    def _count(self, mdp: Any, account: _Account, played: _Played) -> tuple[_Account, Phase]:
        (stream, phases, regret, noise, notes), (keys, policy, length, estimate, data) = (
            account,
            played,
        )
        # A longer phase than the agent declared would not have been drawn in full.
        is_drawn = data is None or isinstance(data, Stop) or length <= self.longest
        gaps = jnp.where(is_drawn, estimate.mean, jnp.nan)
        after = regret.accumulate(self.checkpoints, length, gaps)
        gap = gaps if gaps.ndim == 0 else (after.total - regret.total) / jnp.maximum(length, 1)
        phase = Phase(policy, regret.played, length, gap, data)
        notes = self.observe(bits.as_key(keys.recording), mdp, notes, phase)
        noise = noise if estimate.variance is None else noise.plus(estimate, length)
        return _Account(stream, phases + 1, after, noise, notes), phase

    def _close(
        self, world: World, carry: _Carry, played: _Played, records: dict[str, Array]
    ) -> Outcome:
        account, last = self._count(world.mdp, carry.account, played)
        report, records = (
            self.agent.report(carry.state),
            records | world.evaluator.records(account.noise),
        )
        ending = Ending(world.mdp, report, mdp_measures(world.mdp, world.evaluator, report, last))
        return self.conclude(account.regret.curve, account.notes, ending, records)


def _phase_keys(stream: Array, phase: Array) -> _Keys:
    pairs = (bits.threefry(stream, phase, jnp.uint32(i)) for i in range(len(_Keys._fields)))
    return _Keys(*(jnp.stack(jax.lax.optimization_barrier(pair)) for pair in pairs))


def _search(
    key: Array, mdp: MDP, evaluator: Any, policy: Any, until: Until
) -> tuple[Stop, Estimate]:
    stop, gaps = search(bits.as_key(key), mdp, evaluator, policy, until, jnp.asarray(until.most))
    return stop, Estimate(jnp.where(mdp.known.actions.is_valid(policy), gaps, jnp.nan))


def _learn(agent: Agent, key: Array, state: Any, data: Any) -> Any:
    return agent.update(bits.as_key(key), state, data)

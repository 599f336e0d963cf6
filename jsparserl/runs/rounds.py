"""The regret loop of one seed on a bandit: show a context, charge the gap, pull, update."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.agents.round_protocol import BanditAgent
from jsparserl.bandit.model import Bandit, Context
from jsparserl.common import bits, categorical, checks
from jsparserl.common.multinomial import multinomial
from jsparserl.common.pytree import Array, matmul
from jsparserl.evaluation.cumulative import CumulativeRegret
from jsparserl.lasso.design import Matrix
from jsparserl.lasso.working_set import Regression
from jsparserl.runs.simulation import Outcome, Parameters


class Inputs(NamedTuple):
    """The data of a job: changing it compiles nothing."""

    bandit: Bandit
    gaps: Array | None  # [C, K], for listed contexts
    best_projection: Array | None  # the optimal value of a unit θ, for Gaussian ones
    parameters: Parameters
    commit_after: Array
    checkpoints: Array


class RoundKeys(NamedTuple):
    """A round's randomness. Its context and noise are the same for every agent."""

    context: Array
    noise: Array
    arm: Array
    acting: Array
    learning: Array


class Pull(NamedTuple):
    """A round as it was played."""

    time: Array
    context: Context
    arm: Array
    reward: Array
    key: Array


def theta_key(key: Array) -> Array:
    """The key of a seed's θ."""
    return jax.random.fold_in(key, 0)


def round_keys(key: Array, time: Array) -> RoundKeys:
    """The keys of a seed's round."""
    counters = jnp.asarray(time, jnp.uint32), jnp.arange(5, dtype=jnp.uint32)
    stream = bits.key_bits(jax.random.fold_in(key, 1))
    return RoundKeys(*map(bits.as_key, jnp.stack(bits.threefry(stream, *counters), axis=-1)))


@dataclasses.dataclass(frozen=True)
class RoundLoop:
    """The program for bandits. Its fields are all that is fixed at compile time."""

    learns: str  # "always", "once" or "never"
    counts: bool  # whether a fixed policy's rounds are drawn all at once
    stored_rounds: int  # the rows of a commit's data, on Gaussian contexts
    heavy: bool  # whether a batch's states would overflow a CPU's cache
    record: tuple[str, ...]

    def __call__(self, key: Array, inputs: Inputs) -> Outcome:
        if self.heavy and jax.default_backend() == "cpu":
            return jax.custom_batching.sequential_vmap(self._run)(key, inputs)
        return self._run(key, inputs)

    def _run(self, key: Array, inputs: Inputs) -> Outcome:
        agent, bandit = inputs.parameters.agent(), inputs.bandit
        seed = _Seed(key, agent, inputs, bandit.draw_theta(theta_key(key)))
        state = agent.init(jax.random.fold_in(key, 2), bandit.known)
        start, stop = inputs.commit_after, inputs.checkpoints[-1]
        curve = 0.0

        if self.learns == "always":
            curve, state = seed.play(0, stop, state, lambda state: state, partial(_update, agent))
        else:
            if self.learns == "once":
                curve, data = self._explore(seed, state, start)
                state = agent.commit(jax.random.fold_in(key, 3), state, data)
            if self.counts:
                curve += seed.skip(start, stop, seed.policy(state), jax.random.fold_in(key, 4))[0]
            else:
                curve += seed.play(start, stop, None, lambda _: state, lambda *_: None)[0]

        report = {"theta": seed.theta, **agent.report(state)}
        names = [checks.choice("record", name, report) for name in self.record]
        records = {name: report[name] for name in names}
        if inputs.best_projection is not None:
            records["optimal_value"] = jnp.linalg.norm(seed.theta) * inputs.best_projection
        return Outcome(curve, jnp.int32(report.get("unconverged", 0)), records)

    def _explore(self, seed: "_Seed", state: Any, length: Array) -> tuple[Array, Regression]:
        """The first rounds' regret and data: a row for each round, or for each listed arm."""
        bandit, gaps = seed.inputs.bandit, seed.inputs.gaps
        if gaps is None:
            size = self.stored_rounds
            empty = (jnp.zeros((size, bandit.dim)), jnp.zeros(size))
            curve, (rows, sums) = seed.play(0, length, empty, lambda _: state, _store)
            return curve, Regression(Matrix(rows.T), jnp.full(size, 1 / size), sums / size)

        if self.counts:
            keys, policy = jax.random.split(jax.random.fold_in(seed.key, 5), 3), seed.policy(state)
            curve, visits = seed.skip(0, length, policy, keys[0])
            pulls = multinomial(keys[1], visits, jnp.nan_to_num(policy.T, nan=1)).T
            noise = bandit.known.noise * jnp.sqrt(pulls) * bits.normals(keys[2], gaps.shape)
            sums = pulls * matmul(bandit.features, seed.theta) + noise
        else:
            empty = (jnp.zeros(gaps.shape, int), jnp.zeros(gaps.shape))
            curve, (pulls, sums) = seed.play(0, length, empty, lambda _: state, _tally)
        design = Matrix(bandit.features.reshape(-1, bandit.dim).T)
        return curve, Regression(design, pulls.ravel() / length, sums.ravel() / length)


class _Seed(NamedTuple):
    """One run. Each stretch of it returns its own cumulative regret at all the checkpoints."""

    key: Array
    agent: BanditAgent
    inputs: Inputs
    theta: Array

    def play(
        self,
        start: Array,
        stop: Array,
        memory: Any,
        state_of: Callable[[Any], Any],
        remember: Callable[[Any, Pull], Any],
    ) -> tuple[Array, Any]:
        """Plays rounds one by one, folding each into `memory`."""
        known, table = self.inputs.bandit.known, self.inputs.gaps
        checkpoints = jnp.clip(self.inputs.checkpoints, start, stop) - start

        def one_round(
            time: Array, carry: tuple[CumulativeRegret, Any]
        ) -> tuple[CumulativeRegret, Any]:
            ledger, memory = carry
            keys = round_keys(self.key, time)
            context = known.draw(keys.context)
            means = jnp.sum(context.features * self.theta[None], axis=1)
            gaps = means.max() - means if table is None else table[context.number]
            choice = self._choice(keys.acting, state_of(memory), context)
            arm = categorical.draw(bits.words(keys.arm, (1,))[0], choice)
            reward = means[arm] + known.noise * bits.normals(keys.noise, (1,))[0]
            return (
                ledger.accumulate(checkpoints, jnp.ones_like(stop), jnp.sum(choice * gaps)),
                remember(memory, Pull(time, context, arm, reward, keys.learning)),
            )

        ledger, memory = jax.lax.fori_loop(
            start, stop, one_round, (CumulativeRegret.open(checkpoints), memory)
        )
        return ledger.curve, memory

    def skip(self, start: Array, stop: Array, policy: Array, key: Array) -> tuple[Array, Array]:
        """Draws how often each context comes up between checkpoints; returns the totals too."""
        probabilities = self.inputs.bandit.probabilities
        lengths = jnp.diff(jnp.clip(self.inputs.checkpoints, start, stop) - start, prepend=0)
        weights = jnp.broadcast_to(probabilities[:, None], (len(policy), len(lengths)))
        visits = multinomial(key, lengths, weights) if len(policy) > 1 else lengths[None]
        gaps = jnp.sum(policy * self.inputs.gaps, axis=1)
        return matmul(gaps, jnp.cumsum(visits, axis=1).astype(float)), visits.sum(axis=1)

    def policy(self, state: Any) -> Array:
        """What the agent would do in each listed context, [C, K]."""
        features = self.inputs.bandit.features
        contexts = Context(features, jnp.arange(len(features)))
        return jax.vmap(partial(self._choice, self.key, state))(contexts)

    def _choice(self, key: Array, state: Any, context: Context) -> Array:
        """The agent's probabilities, or NaN if they are not a distribution."""
        choice = jnp.asarray(self.agent.act(key, state, context), float)
        if choice.shape != context.features.shape[:1]:
            raise ValueError(
                f"{type(self.agent).__name__}.act must return a probability for each of the "
                f"{len(context.features)} arms, got shape {choice.shape}"
            )
        total = choice.sum()
        return jnp.where((choice.min() >= 0) & (jnp.abs(total - 1) < 1e-4), choice / total, jnp.nan)


def _update(agent: BanditAgent, state: Any, pull: Pull) -> Any:
    # A product, not an index: XLA would fuse that, and redraw the arm for each use of an entry.
    features = pull.context.features
    played = matmul(jax.nn.one_hot(pull.arm, len(features), dtype=features.dtype), features)
    return agent.update(pull.key, state, played, pull.reward)


def _store(memory: tuple[Array, Array], pull: Pull) -> tuple[Array, Array]:
    rows, rewards = memory
    features = pull.context.features[pull.arm]
    return rows.at[pull.time].set(features), rewards.at[pull.time].set(pull.reward)


def _tally(memory: tuple[Array, Array], pull: Pull) -> tuple[Array, Array]:
    (pulls, sums), cell = memory, (pull.context.number, pull.arm)
    return pulls.at[cell].add(1), sums.at[cell].add(pull.reward)

"""The regret loop of one seed on a bandit: show a context, accumulate the gap, pull, update."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from jsparserl.agents.bandits.protocol import BanditAgent
from jsparserl.common import bits, categorical, tuning
from jsparserl.common.compilation.stages import Stage
from jsparserl.common.multinomial import multinomial
from jsparserl.common.pytree import Array, matmul, static
from jsparserl.core.bandit.model import Bandit, Context, Pull
from jsparserl.regressors.solvers.design import Matrix, Regression
from jsparserl.runs.evaluation.cumulative import CumulativeRegret
from jsparserl.runs.measures import bandit_measures
from jsparserl.runs.recorders import Ending, Phase
from jsparserl.runs.simulation import Loop, Outcome


class RoundKeys(NamedTuple):
    """A round's randomness. Its context and noise are the same for every agent."""

    context: Array
    noise: Array
    arm: Array
    acting: Array
    learning: Array


def theta_key(key: Array) -> Array:
    """The key of a seed's θ."""
    return jax.random.fold_in(key, 0)


def round_keys(key: Array, time: Array) -> RoundKeys:
    """The keys of a seed's round."""
    counters = jnp.asarray(time, jnp.uint32), jnp.arange(5, dtype=jnp.uint32)
    stream = bits.key_bits(jax.random.fold_in(key, 1))
    return RoundKeys(*map(bits.as_key, jnp.stack(bits.threefry(stream, *counters), axis=-1)))


class RoundLoop(Loop):
    """The loop for bandits."""

    bandit: Bandit
    gaps: Array | None  # [C, K], for finitely many contexts
    best_projection: Array | None  # the optimal value of a unit θ, for Gaussian ones
    commit_after: Array
    learns: str = static()  # "always", "once" or "never"
    whole_round: bool = static()  # whether `update` gets the `Pull`
    counts: bool = static()  # whether a fixed policy's rounds are drawn all at once
    stored_rounds: int = static()  # the rows of a commit's data, where there are no `gaps`

    def run(self, stage: Stage, key: Array) -> Outcome:
        return stage(RoundLoop._all_rounds, self, key)

    def _all_rounds(self, key: Array) -> Outcome:
        key = bits.as_key(key)
        if self.heavy and tuning.for_platform().one_heavy_seed:
            return jax.custom_batching.sequential_vmap(RoundLoop._run)(self, key)
        return self._run(key)

    def _run(self, key: Array) -> Outcome:
        agent, bandit = self.agent, self.bandit
        seed = _Seed(key, agent, self, bandit.draw_theta(theta_key(key)))
        state = agent.init(jax.random.fold_in(key, 2), bandit.known)
        start, stop = self.commit_after, self.checkpoints[-1]
        past = _Past(
            jnp.zeros(len(self.checkpoints)), tuple(r.start(bandit) for r in self.recorders)
        )

        if self.learns == "always":
            past, state = seed.play(past, 0, stop, state, lambda x: x, seed.learn)
        else:
            if self.learns == "once":
                past, data = self._explore(seed, past, state)
                state = agent.commit(jax.random.fold_in(key, 3), state, data)
            if self.counts:
                policy = seed.policy(state)
                past = seed.skip(past, start, stop, policy, jax.random.fold_in(key, 4))[0]
            else:
                past = seed.play(past, start, stop, None, lambda _: state, lambda *_: None)[0]

        report, records = agent.report(state), {}
        measures = bandit_measures(seed.theta, report, lambda: seed.stretch(seed.policy(state)))
        if self.best_projection is not None:
            records["optimal_value"] = jnp.linalg.norm(seed.theta) * self.best_projection
        return self.conclude(*past, Ending(bandit, report, measures), records)

    def _explore(self, seed: "_Seed", past: "_Past", state: Any) -> tuple["_Past", Regression]:
        """The first rounds, and their data: a row for each round, or for each context's arms."""
        bandit, gaps, length = self.bandit, self.gaps, self.commit_after
        if gaps is None:
            size = self.stored_rounds
            arms = jax.eval_shape(lambda: seed.agent.view(bandit.known.draw(seed.key)).features)
            empty = (jnp.zeros((size, arms.shape[1])), jnp.zeros(size))
            past, (rows, sums) = seed.play(past, 0, length, empty, lambda _: state, _store)
            return past, Regression(Matrix(rows.T), jnp.full(size, 1 / size), sums / size)

        if self.counts:
            keys, policy = jax.random.split(jax.random.fold_in(seed.key, 5), 3), seed.policy(state)
            past, visits = seed.skip(past, 0, length, policy, keys[0])
            pulls = multinomial(keys[1], visits, jnp.nan_to_num(policy.T, nan=1)).T
            noise = bandit.known.noise * jnp.sqrt(pulls) * bits.normals(keys[2], gaps.shape)
            sums = pulls * matmul(bandit.features, seed.theta) + noise
        else:
            empty = (jnp.zeros(gaps.shape, int), jnp.zeros(gaps.shape))
            past, (pulls, sums) = seed.play(past, 0, length, empty, lambda _: state, _tally)
        design = Matrix(seed.contexts().vectors.reshape(gaps.size, -1).T)
        return past, Regression(design, pulls.ravel() / length, sums.ravel() / length)


class _Past(NamedTuple):
    """The stretches of rounds that have been played."""

    curve: Array
    notes: tuple[Any, ...]


class _Seed(NamedTuple):
    """One run."""

    key: Array
    agent: BanditAgent
    loop: RoundLoop
    theta: Any

    def play(
        self,
        past: _Past,
        start: Array | int,
        stop: Array,
        memory: Any,
        state_of: Callable[[Any], Any],
        remember: Callable[[Array, Any, Pull], Any],
    ) -> tuple[_Past, Any]:
        """Plays rounds one by one, folding each into `memory`."""
        bandit, table, one = self.loop.bandit, self.loop.gaps, jnp.ones_like(stop)
        checkpoints = jnp.clip(self.loop.checkpoints, start, stop) - start

        def one_round(time: Array, carry: Any) -> Any:
            regret, notes, memory = carry
            keys = round_keys(self.key, time)
            context = bandit.known.draw(keys.context)
            means = bandit.means(context, self.theta)
            gaps = means.max() - means if table is None else table[context.number]
            shown = self.agent.view(context)
            choice = self._choice(keys.acting, state_of(memory), shown)
            arm = categorical.draw(bits.random_bits(keys.arm, (1,))[0], choice)
            reward = means[arm] + bandit.added_noise * bits.normals(keys.noise, (1,))[0]
            pull, gap = Pull(time, context, arm, choice[arm], reward), jnp.sum(choice * gaps)
            return (
                regret.accumulate(checkpoints, one, gap),
                self._observe(notes, Phase(choice, time, one, gap, pull)),
                remember(keys.learning, memory, pull._replace(context=shown)),
            )

        first = CumulativeRegret.open(checkpoints), past.notes, memory
        regret, notes, memory = jax.lax.fori_loop(start, stop, one_round, first)
        return _Past(past.curve + regret.curve, notes), memory

    def learn(self, key: Array, state: Any, pull: Pull) -> Any:
        """The agent's state after a round."""
        played = pull if self.loop.whole_round else pull.features
        return self.agent.update(key, state, played, pull.reward)

    def skip(
        self, past: _Past, start: Array | int, stop: Array, policy: Array, key: Array
    ) -> tuple[_Past, Array]:
        """Draws how often each context comes up between checkpoints; returns the totals too."""
        probabilities = self.loop.bandit.probabilities
        lengths = jnp.diff(jnp.clip(self.loop.checkpoints, start, stop) - start, prepend=0)
        weights = jnp.broadcast_to(probabilities[:, None], (len(policy), len(lengths)))
        visits = multinomial(key, lengths, weights) if len(policy) > 1 else lengths[None]
        gaps = self._gaps(policy)
        curve = past.curve + matmul(gaps, jnp.cumsum(visits, axis=1).astype(float))
        notes = self._observe(past.notes, self.stretch(policy, start, stop))
        return _Past(curve, notes), visits.sum(axis=1)

    def stretch(self, policy: Array, start: Any = 0, stop: Any = 0) -> Phase:
        """Rounds of one policy [C, K]."""
        gap = matmul(self.loop.bandit.probabilities, self._gaps(policy))
        return Phase(policy, start, stop - start, gap, None)

    def policy(self, state: Any) -> Array:
        """What the agent would do in each of finitely many contexts, [C, K]."""
        return jax.vmap(partial(self._choice, self.key, state))(self.contexts())

    def contexts(self) -> Context:
        """All of finitely many contexts, as the agent sees them."""
        features = self.loop.bandit.features
        return jax.vmap(self.agent.view)(Context(features, jnp.arange(len(features))))

    def _gaps(self, policy: Array) -> Array:
        """The regret of a round in each of finitely many contexts, [C]."""
        return jnp.sum(policy * cast(Array, self.loop.gaps), axis=1)

    def _observe(self, notes: tuple[Any, ...], phase: Phase) -> tuple[Any, ...]:
        key = jax.random.fold_in(jax.random.fold_in(self.key, 6), jnp.uint32(phase.start))
        return self.loop.observe(key, self.loop.bandit, notes, phase)

    def _choice(self, key: Array, state: Any, context: Context) -> Array:
        """The agent's probabilities, or NaN if they are not a distribution over available arms."""
        choice = jnp.asarray(self.agent.act(key, state, context), float)
        if choice.shape != context.available.shape:
            raise ValueError(
                f"{type(self.agent).__name__}.act must return a probability for each of the "
                f"{len(context.available)} arms, got shape {choice.shape}"
            )
        total = choice.sum()
        allowed = jnp.where(context.available, choice >= 0, choice == 0).all()
        return jnp.where(allowed & (jnp.abs(total - 1) < 1e-4), choice / total, jnp.nan)


def _store(_: Array, memory: tuple[jax.Array, jax.Array], pull: Pull) -> tuple[Array, Array]:
    rows, rewards = memory
    return rows.at[pull.time].set(pull.features), rewards.at[pull.time].set(pull.reward)


def _tally(_: Array, memory: tuple[jax.Array, jax.Array], pull: Pull) -> tuple[Array, Array]:
    (pulls, sums), cell = memory, (pull.context.number, pull.arm)
    return pulls.at[cell].add(1), sums.at[cell].add(pull.reward)

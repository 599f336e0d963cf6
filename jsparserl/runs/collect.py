"""The ways to draw a phase's data, and the choice among them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Needs
from jsparserl.common import bits
from jsparserl.common.categorical import LARGEST_TABLE
from jsparserl.common.compilation.parts import part
from jsparserl.common.pytree import Array, Node, static
from jsparserl.core import count_sampling, sampling
from jsparserl.core.data.base import Dataset
from jsparserl.core.data.steps import Trajectories
from jsparserl.core.data.transitions import Episodes
from jsparserl.core.model import MDP
from jsparserl.core.simulate import Episode, rollout
from jsparserl.core.simulator import play_trajectory
from jsparserl.features.base import Policy
from jsparserl.runs.evaluation.exact import ExactEvaluator
from jsparserl.runs.evaluation.single_episodes import checked_gap, play_episode


class Collector(Node):
    """Plays a phase. This one draws nothing, and each subclass draws one kind of dataset."""

    folds: int = static(default=1)
    drawn_folds: int = static(default=0)
    width: int = static(default=0)  # episodes of one fold that are played side by side

    sampler = "none"  # the name that results record
    tallies = False  # whether it holds a count for each of a table's cells

    def __call__(self, key: Array, mdp: MDP, policy: Policy, length: Array) -> Any:
        mdp = mdp.without_vectors()
        return _draw(self, bits.key_bits(key), mdp, _prepare(self, mdp, policy), length)

    def prepare(self, mdp: MDP, policy: Policy) -> Any:
        """The policy in the form that `draw` takes. Seeds with one policy share this work."""
        return policy

    def draw(self, key: Array, mdp: MDP, policy: Any, lengths: Array) -> Dataset | None:
        """The data of `lengths[F]` episodes in each fold."""
        return None

    def regret(self, evaluator: ExactEvaluator, mdp: MDP, policy: Policy) -> Array:
        """The regret of one episode, or NaN if the policy is not a distribution."""
        return _regret(evaluator, mdp.without_vectors(), policy)


@part
def _prepare(collector: Collector, mdp: MDP, policy: Policy) -> Any:
    return collector.prepare(mdp, policy)


@part
def _draw(collector: Collector, key: Array, mdp: MDP, policy: Any, length: Array) -> Any:
    folds = jnp.arange(collector.drawn_folds, dtype=length.dtype)
    lengths = length // collector.folds + (folds < length % collector.folds)
    return collector.draw(bits.as_key(key), mdp, policy, lengths)


@part
def _regret(evaluator: ExactEvaluator, mdp: MDP, policy: Policy) -> Array:
    return jnp.where(mdp.known.actions.is_valid(policy), evaluator.regret(mdp, policy), jnp.nan)


class PlayedEpisodes(Collector):
    """Vmapped rollouts, of any MDP."""

    sampler = "episodes"

    def draw(self, key: Array, mdp: MDP, policy: Policy, lengths: Array) -> Any:
        keys = jax.random.split(key, (self.drawn_folds, self.width))
        episodes: Episode = jax.vmap(jax.vmap(lambda key: rollout(key, mdp, policy)))(keys)
        played = jnp.arange(self.width)[None] < lengths[:, None]
        return Episodes(*episodes, played, mdp.known.rewards_known)


class PlayedTransitions(PlayedEpisodes):
    """The same as a list of steps."""

    def draw(self, key: Array, mdp: MDP, policy: Policy, lengths: Array) -> Dataset:
        return super().draw(key, mdp, policy, lengths).transitions()


class PlayedTrajectories(Collector):
    """Vmapped rollouts of a simulator."""

    sampler = "episodes"

    def __call__(self, key: Array, mdp: Any, policy: Policy, length: Array) -> Any:
        return _draw(self, bits.key_bits(key), mdp, policy, length)

    def draw(self, key: Array, mdp: Any, policy: Policy, lengths: Array) -> Any:
        # Each episode has its own counter, so its draws do not depend on how many are played.
        counters = np.indices((self.drawn_folds, self.width), np.uint32)
        keys = jnp.stack(bits.threefry(bits.key_bits(key), *counters), axis=-1)
        episodes = jax.vmap(jax.vmap(lambda key: play_trajectory(key, mdp, policy)[0]))(keys)
        return Trajectories(*episodes, jnp.arange(self.width)[None] < lengths[:, None])


class PlayedSteps(PlayedTrajectories):
    """The same as a list of steps."""

    def draw(self, key: Array, mdp: Any, policy: Policy, lengths: Array) -> Dataset:
        return super().draw(key, mdp, policy, lengths).transitions()


class OneEpisode(PlayedEpisodes):
    """Phases of a single episode, of a table that all seeds share."""

    def draw(self, key: Array, mdp: MDP, policy: Policy, lengths: Array) -> Dataset:
        episode = Episodes(*play_episode(key, mdp, policy), lengths[0] > 0, mdp.known.rewards_known)
        return jax.tree.map(lambda leaf: leaf[None, None], episode)

    def regret(self, evaluator: ExactEvaluator, mdp: MDP, policy: Policy) -> Array:
        return checked_gap(mdp, evaluator.gaps, policy)


class PlayedCounts(Collector):
    """A table's episodes, tallied as they are played."""

    sampler, tallies = "episodes", True

    def prepare(self, mdp: MDP, policy: Policy) -> sampling.AliasTables:
        return sampling.alias_tables(mdp, policy)

    def draw(self, key: Array, mdp: MDP, policy: Any, lengths: Array) -> Dataset:
        return sampling.play_counts(key, mdp, policy, lengths, self.width)


class PlayedVisits(PlayedCounts):
    """The same episodes as a list, where they are fewer than the table's cells."""

    tallies = False

    def draw(self, key: Array, mdp: MDP, policy: Any, lengths: Array) -> Dataset:
        return sampling.play_visits(key, mdp, policy, lengths, self.width)


class DrawnCounts(Collector):
    """A table's counts, at a cost that does not depend on the number of episodes."""

    sampler, tallies = "counts", True

    def draw(self, key: Array, mdp: MDP, policy: Policy, lengths: Array) -> Dataset:
        return count_sampling.draw_counts(key, mdp, policy, lengths)


def choose_collector(
    mdp: MDP, needs: Needs, episodes: int, sampler: str, *, stationary: bool, shared: bool
) -> Collector:
    """The cheapest way to meet `needs`, unless `sampler` forces one.

    `stationary` describes the first policy, and `shared` says that all seeds have this MDP.
    """
    folds = needs.folds, needs.folds - needs.unused_folds
    if needs.data is None or needs.phases == 1 or folds[1] == 0:
        return Collector()
    longest, tabular = min(needs.longest or episodes, episodes), mdp.known.is_tabular
    per_fold = -(-longest // needs.folds)
    if needs.data == "episodes" or not tabular:
        if sampler == "counts":
            raise ValueError("sampler='counts' needs a tabular MDP and an agent that uses counts")
        if tabular and shared and needs.folds == longest == 1:
            return OneEpisode(1, 1, 1)
        return (PlayedEpisodes if needs.data == "episodes" else PlayedTransitions)(*folds, per_fold)

    draws = needs.phases - 1
    played = min(per_fold * draws, -(-episodes // needs.folds))
    cheaper = count_sampling.counts_are_cheaper(mdp, played, draws, stationary)
    playable = per_fold <= 2**32 and sampling.cells(mdp) <= LARGEST_TABLE * mdp.num_states
    if sampler == "counts" or (sampler == "auto" and (cheaper or not playable)):
        return DrawnCounts(*folds)
    if not playable:
        raise ValueError(
            "sampler='episodes' is limited to 2³² episodes in a fold, and to "
            f"{LARGEST_TABLE:,} pairs of an action and its outcome in a state"
        )
    width = 128
    while width < per_fold:  # each width is a compilation, so there are few of them
        width *= 4
    if draws == 1 and width * mdp.horizon <= sampling.cells(mdp) // 2:
        return PlayedVisits(*folds, width)
    return PlayedCounts(*folds, 1 if per_fold == 1 else 16 if per_fold < 4096 else 256)

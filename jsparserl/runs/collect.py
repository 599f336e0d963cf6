"""The ways to draw a phase's data, and the choice among them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Needs
from jsparserl.common import bits
from jsparserl.common.categorical import LARGEST_TABLE
from jsparserl.common.chunks import map_in_chunks
from jsparserl.common.compilation.stages import Stage, inline
from jsparserl.common.pytree import Array, Node, static
from jsparserl.core import count_sampling, sampling
from jsparserl.core.data.base import Batch
from jsparserl.core.data.counts import Counts
from jsparserl.core.data.transitions import Episodes
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy
from jsparserl.runs.evaluation import single_episodes
from jsparserl.runs.simulation import Request

_BYTES_AT_ONCE = 2**25  # of states; playing copies them several times


class History(Node):
    """The data of all the phases so far, as one fold."""

    data: Any  # Counts, or Transitions with room for more
    episodes: Array  # in a list
    horizon: int = static()

    def extended(self, data: Any, length: Array, kept: Array, phase: Array) -> "History":
        """With a phase's data. A list takes at most `kept[phase]` of its episodes."""
        if isinstance(self.data, Counts):
            return self.replace(data=self.data + data)
        episodes = self.episodes + jnp.minimum(length, kept[jnp.minimum(phase, len(kept) - 1)])
        data = self.data.inserted(self.episodes * self.horizon, episodes * self.horizon, data)
        return self.replace(data=data, episodes=episodes)


class Collector(Node):
    """Plays a phase. This one draws nothing, and each subclass draws one kind of dataset."""

    folds: int = static(default=1)
    drawn_folds: int = static(default=0)
    width: int = static(default=0)  # episodes of one fold that are played side by side

    sampler = "none"  # the name that results record
    tallies = False  # whether it holds a count for each of a table's cells

    def __call__(self, stage: Stage, key: Array, mdp: Any, policy: Policy, length: Array) -> Any:
        policy = stage(type(self).prepare, self, mdp, policy, light=True)
        return stage(Collector._play, self, key, mdp, policy, length)

    def _play(self, key: Array, mdp: Any, policy: Any, length: Array) -> Any:
        folds = jnp.arange(self.drawn_folds, dtype=length.dtype)
        lengths = length // self.folds + (folds < length % self.folds)
        return self.draw(bits.as_key(key), mdp, policy, lengths)

    def history(self, mdp: Any, episodes: int) -> History:
        """An empty one, with room for so many episodes if it is a list."""
        zero, known = jnp.zeros((), int), mdp.known
        if known.is_tabular:
            shape = known.available.shape
            rewards = None if known.rewards_known else np.zeros(shape)
            data = Counts.from_dense(jnp.zeros((1, *shape, known.num_states), int), rewards)
            return History(data, zero, known.horizon)
        room = PlayedTransitions(1, 1, max(1, episodes))
        shapes = jax.eval_shape(
            lambda: room(inline, bits.key_bits(0), mdp, known.actions.uniform(), zero)
        )
        return History(jax.tree.map(jnp.zeros_like, shapes), zero, known.horizon)

    def prepare(self, mdp: MDP, policy: Policy) -> Any:
        """The policy in the form that `draw` takes. Seeds with one policy share this work."""
        return policy

    def draw(self, key: Array, mdp: MDP, policy: Any, lengths: Array) -> Any:
        """The data of `lengths[F]` episodes in each fold."""
        return None


class PlayedEpisodes(Collector):
    """Vmapped rollouts, of any environment."""

    sampler = "episodes"

    def draw(self, key: Array, mdp: Any, policy: Policy, lengths: Array) -> Any:
        def play(given: tuple[Array, Array]) -> Any:
            episode, known = mdp.episode(given[0], policy), mdp.known.rewards_known
            played = given[1] & mdp.known.has_steps(episode)
            return self._kept(Episodes(**episode._asdict(), played=played, rewards_known=known))

        # Each episode has its own counter, so its draws do not depend on how many are played.
        counters = np.indices((self.drawn_folds, self.width), np.uint32)
        keys = jnp.stack(bits.threefry(bits.key_bits(key), *counters), axis=-1).reshape(-1, 2)
        played = (jnp.arange(self.width)[None] < lengths[:, None]).reshape(-1)
        at_once = _BYTES_AT_ONCE // (mdp.horizon * mdp.state_bytes())
        return jax.tree.map(self._by_fold, map_in_chunks(play, (keys, played), at_once))

    def _kept(self, episode: Episodes) -> Any:
        return episode

    def _by_fold(self, leaf: Array) -> Array:
        return leaf.reshape(self.drawn_folds, self.width, *leaf.shape[1:])


class PlayedTransitions(PlayedEpisodes):
    """The same as a list of steps."""

    def _kept(self, episode: Episodes) -> Batch:
        return jax.tree.map(lambda leaf: leaf[None, None], episode).transitions()

    def _by_fold(self, leaf: Array) -> Array:
        return leaf.reshape(self.drawn_folds, self.width * leaf.shape[2], *leaf.shape[3:])


class OneEpisode(PlayedEpisodes):
    """Phases of a single episode, of a table that all seeds share."""

    def draw(self, key: Array, mdp: MDP, policy: Policy, lengths: Array) -> Episodes:
        steps = single_episodes.play_episode(key, mdp, policy)
        episode = Episodes(*steps, lengths[0] > 0, mdp.known.rewards_known)
        return jax.tree.map(lambda leaf: leaf[None, None], episode)


class PlayedCounts(Collector):
    """A table's episodes, tallied as they are played."""

    sampler, tallies = "episodes", True

    def prepare(self, mdp: MDP, policy: Policy) -> sampling.AliasTables:
        return sampling.alias_tables(mdp, policy)

    def draw(self, key: Array, mdp: MDP, policy: Any, lengths: Array) -> Batch:
        return sampling.play_counts(key, mdp, policy, lengths, self.width)


class PlayedVisits(PlayedCounts):
    """The same episodes as a list, where they are fewer than the table's cells."""

    tallies = False

    def draw(self, key: Array, mdp: MDP, policy: Any, lengths: Array) -> Batch:
        return sampling.play_visits(key, mdp, policy, lengths, self.width)


class DrawnCounts(Collector):
    """A table's counts, at a cost that does not depend on the number of episodes."""

    sampler, tallies = "counts", True

    def draw(self, key: Array, mdp: MDP, policy: Policy, lengths: Array) -> Batch:
        return count_sampling.draw_counts(key, mdp, policy, lengths)


def choose_collector(
    mdp: Any, needs: Needs, request: Request, stationary: bool, shared: bool
) -> Collector:
    """The cheapest way to meet `needs`, unless the request forces one.

    `stationary` describes the first policy, and `shared` says that all seeds have this MDP.
    """
    episodes, sampler, tabular = request.episodes, request.sampler, mdp.known.is_tabular
    folds, longest = (needs.folds, needs.folds - needs.unused_folds), needs.longest or episodes
    draws_nothing = needs.data is None or needs.phases == 1 or folds[1] == 0
    if sampler == "counts" and not (tabular and (draws_nothing or needs.data == "counts")):
        raise ValueError("sampler='counts' needs a tabular MDP and an agent that uses counts")
    if draws_nothing:
        return Collector()
    if needs.data == "episodes" or not tabular:
        if tabular and shared and needs.folds == longest == 1:
            return OneEpisode(1, 1, 1)
        width = -(-max(1, needs.kept) // needs.folds)
        return (PlayedEpisodes if needs.data == "episodes" else PlayedTransitions)(*folds, width)

    per_fold = -(-longest // needs.folds)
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

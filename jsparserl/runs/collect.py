"""Playing a phase: its gap, and its data in the form that the agent asked for."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.agents.protocol import Needs
from jsparserl.common.categorical import LARGEST_TABLE
from jsparserl.common.pytree import Array
from jsparserl.datasets.forms import Episodes
from jsparserl.evaluation.single_episodes import checked_gap, play_episode
from jsparserl.features.base import Policy
from jsparserl.mdp import count_sampling, sampling
from jsparserl.mdp.model import MDP
from jsparserl.mdp.planning import policy_gap
from jsparserl.mdp.simulate import rollout


@dataclasses.dataclass(frozen=True)
class Collector:
    """How data is drawn. It holds only what changes the compiled program."""

    form: str | None  # a branch of `__call__`
    folds: int
    drawn_folds: int
    width: int  # episodes of one fold that are played side by side

    @classmethod
    def choose(
        cls, mdp: MDP, needs: Needs, episodes: int, sampler: str, *, stationary: bool, shared: bool
    ) -> "Collector":
        """The cheaper way to meet `needs`, unless `sampler` forces one.

        `stationary` describes the first policy, and `shared` says that all seeds have this MDP.
        """
        drawn = needs.folds - needs.unused_folds
        if needs.data is None or needs.phases == 1 or drawn == 0:
            return cls(None, 1, 0, 0)
        longest = min(needs.longest or episodes, episodes)
        per_fold = -(-longest // needs.folds)
        if needs.data == "episodes" or not mdp.known.is_tabular:
            if sampler == "counts":
                raise ValueError(
                    "sampler='counts' needs listed actions and an agent that uses counts"
                )
            if mdp.known.is_tabular and shared and needs.folds == longest == 1:
                return cls("one episode", 1, 1, 1)
            form = "episodes" if needs.data == "episodes" else "transitions"
            return cls(form, needs.folds, drawn, per_fold)
        draws = needs.phases - 1
        played = min(per_fold * draws, -(-episodes // needs.folds))
        cheaper = count_sampling.counts_are_cheaper(mdp, played, draws, stationary)
        playable = per_fold <= 2**32 and sampling.cells(mdp) <= LARGEST_TABLE * mdp.num_states
        if sampler == "counts" or (sampler == "auto" and (cheaper or not playable)):
            return cls("drawn counts", needs.folds, drawn, 0)
        if not playable:
            raise ValueError(
                "sampler='episodes' is limited to 2³² episodes in a fold, and to "
                f"{LARGEST_TABLE:,} pairs of an action and its outcome in a state"
            )
        # Each width is a compilation, so there are few of them.
        width = 128
        while width < per_fold:
            width *= 4
        if draws == 1 and width * mdp.horizon <= sampling.cells(mdp) // 2:
            return cls("listed visits", needs.folds, drawn, width)
        width = 1 if per_fold == 1 else 16 if per_fold < 4096 else 256
        return cls("played counts", needs.folds, drawn, width)

    @property
    def sampler(self) -> str:
        """The name that results record."""
        return {None: "none", "drawn counts": "counts"}.get(self.form, "episodes")

    def gap(self, mdp: MDP, advantages: Any, policy: Policy) -> Array:
        """The regret of one episode, or NaN if the policy is not a distribution."""
        if self.form == "one episode":
            return checked_gap(mdp, advantages, policy)
        valid = mdp.known.actions.is_valid(policy)
        return jnp.where(valid, policy_gap(mdp, advantages, policy), jnp.nan)

    def __call__(self, key: Array, mdp: MDP, policy: Policy, length: Array) -> Any:
        if self.form is None:
            return None
        if self.form == "one episode":
            parts = *play_episode(key, mdp, policy), length > 0
            return Episodes(*(part[None, None] for part in parts))
        folds = jnp.arange(self.drawn_folds, dtype=length.dtype)
        lengths = length // self.folds + (folds < length % self.folds)
        if self.form == "drawn counts":
            return count_sampling.draw_counts(key, mdp, policy, lengths)
        if self.form == "played counts":
            return sampling.play_counts(key, mdp, policy, lengths, self.width)
        if self.form == "listed visits":
            return sampling.play_visits(key, mdp, policy, lengths, self.width)
        keys = jax.random.split(key, (self.drawn_folds, self.width))
        episode = jax.vmap(jax.vmap(lambda key: rollout(key, mdp, policy)))(keys)
        played = jnp.arange(self.width)[None] < lengths[:, None]
        episodes = Episodes(episode.states, episode.actions, episode.rewards, played)
        return episodes if self.form == "episodes" else episodes.transitions()

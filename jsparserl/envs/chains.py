"""States in a row, with a small reward at the near end and a large one at the far end."""

import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import from_arrays

_LEFT, _RIGHT = 0, 1


def chain(states: int = 5, horizon: int = 10, slip: float = 0.1) -> MDP:
    """A chain with one-hot features. Action 0 moves left and action 1 right.

    A move goes the other way with probability `slip`, and a move off either end stays. The reward
    is 0.05 in the first state, where episodes start, and 1 in the last.

    Args:
        states: S.
        horizon: H, the steps in an episode.
        slip: in [0, 1].

    >>> chain()
    <chain(states=5, horizon=10, slip=0.1): states 5, actions 2, features 10 (one-hot), horizon 10>
    """
    states, slip = _length(states), checks.number("slip", slip, least=0, most=1)
    moves = np.tile([[1 - slip, slip], [slip, 1 - slip]], (states, 1, 1))
    rewards = np.zeros(states)
    rewards[[0, -1]] = 0.05, 1.0
    mdp = _row(moves, (-1, 1), rewards, horizon)
    return mdp.named_by_call("chain", states=states, horizon=mdp.horizon, slip=slip)


def river_swim(states: int = 6, horizon: int = 20) -> MDP:
    """RiverSwim, in the episodic form of Osband, Russo and Van Roy (2013), with one-hot features.

    Action 0 drifts left, and pays 0.005 in the first state, where episodes start. Action 1 swims
    right, and pays 1 in the last. It gains a state with probability 0.35 and loses one with 0.05;
    from the first state it gains one with 0.6, and from the last it loses one with 0.4.

    Args:
        states: S.
        horizon: H, the steps in an episode.
    """
    states = _length(states)
    moves = np.tile([[1.0, 0.0, 0.0], [0.05, 0.6, 0.35]], (states, 1, 1))
    moves[[0, -1], _RIGHT] = [0.0, 0.4, 0.6], [0.4, 0.6, 0.0]
    rewards = np.zeros((states, 2))
    rewards[0, _LEFT], rewards[-1, _RIGHT] = 0.005, 1.0
    mdp = _row(moves, (-1, 0, 1), rewards, horizon)
    return mdp.named_by_call("river_swim", states=states, horizon=mdp.horizon)


def _length(states: int) -> int:
    states = checks.count("states", states, least=2)
    checks.fits_memory("this MDP", 512 * states)
    return states


def _row(moves: Array, steps: tuple[int, ...], rewards: Array, horizon: int) -> MDP:
    """`moves[S, 2, K]` are the probabilities of the K steps."""
    landed = np.clip(np.arange(len(moves))[:, None, None] + np.array(steps), 0, len(moves) - 1)
    return from_arrays(moves, rewards, horizon, successors=np.broadcast_to(landed, moves.shape))

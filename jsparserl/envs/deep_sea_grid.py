"""DeepSea: one sequence of actions in 2^size finds the reward."""

from typing import Any

import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.pytree import namespace
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import from_arrays


def deep_sea(size: int = 10, seed: Any = 0, *, move_cost: float = 0.01) -> MDP:
    """DeepSea (Osband et al. 2019), with one-hot features and a horizon of `size`.

    A diver starts at the top left of a grid, and each step goes down a row and one column to the
    left or right. Going right costs `move_cost`/`size`, and pays 1 in the bottom right cell, so
    V* = 1 − `move_cost`. The states are the cells that can be reached: (row, column) with
    column ≤ row is state row·(row + 1)/2 + column.

    The known cost of going right gives the action map away to a learner that looks for it.
    `move_cost=0` hides it in all but the last cell, and unknown rewards hide it everywhere.

    Args:
        size: the grid's rows.
        seed: an integer or a key, which may be traced. It fixes which of a cell's two actions
            goes right, for all episodes and all runs.
        move_cost: the total cost of going right in every row.
    """
    size = checks.count("size", size)
    move_cost = checks.number("move_cost", move_cost, least=0, most=1)
    checks.fits_memory("this MDP", 256 * size**2)
    xp, (rows, columns) = namespace(seed), (axis[:, None] for axis in np.tril_indices(size))

    right = bits.signs(seed, rows.shape) == np.array([[-1, 1]])
    below = (rows + 1) * (rows + 2) // 2 + xp.where(right, columns + 1, np.maximum(columns - 1, 0))
    successors = xp.where(rows == size - 1, 0, below)[..., None]
    rewards = xp.where(right, (columns == size - 1) - move_cost / size, 0.0)
    mdp = from_arrays(xp.ones(successors.shape), rewards, size, successors=successors)
    return mdp.named_by_call("deep_sea", size=size, seed=seed, move_cost=move_cost)

"""Refusing an argument that is not the kind of MDP that a function needs."""

from typing import Any

from jsparserl.common.pytree import is_traced
from jsparserl.core.model import MDP
from jsparserl.core.simulator import Simulator


def require_mdp(mdp: Any) -> MDP:
    """Refuses a bandit, a family or anything else."""
    if isinstance(mdp, Simulator):
        raise ValueError(
            "this needs finitely many states, and a simulator's cannot be listed. Estimate values "
            "with jsparserl.estimate_return, or from jsparserl.rollout."
        )
    if not isinstance(mdp, MDP):
        hint = ": call the family with a seed for one of its members" * callable(mdp)
        raise ValueError(f"expected an MDP from jsparserl.envs, got {type(mdp).__name__}{hint}")
    return mdp


def require_concrete(user: str, *trees: Any) -> None:
    """Refuses traced arguments."""
    if is_traced(*trees):
        raise ValueError(f"{user} runs on the host: call it outside jit and vmap")

"""Refusing an argument that is not the kind of MDP that a function needs."""

from typing import Any

from jsparserl.common.pytree import is_traced
from jsparserl.core.environment import Environment
from jsparserl.core.model import MDP


def require_environment(env: Any) -> Any:
    """Refuses a bandit, a family or anything else."""
    if not isinstance(env, Environment):
        hint = ": call the family with a seed for one of its members" * callable(env)
        raise ValueError(f"expected an MDP from jsparserl.envs, got {type(env).__name__}{hint}")
    return env


def require_mdp(mdp: Any) -> MDP:
    """Refuses a simulator too."""
    if not isinstance(require_environment(mdp), MDP):
        raise ValueError(
            "this needs finitely many states, and a simulator's cannot be listed. Estimate values "
            "with jsparserl.estimate_return, or from jsparserl.rollout."
        )
    return mdp


def require_concrete(user: str, *trees: Any) -> None:
    """Refuses traced arguments."""
    if is_traced(*trees):
        raise ValueError(f"{user} runs on the host: call it outside jit and vmap")

"""Ready-made policies, for any kind of action set."""

from jsparserl.features.base import Policy
from jsparserl.mdp.guards import require_mdp
from jsparserl.mdp.model import MDP, Known
from jsparserl.mdp.planning import exact_optimum

__all__ = ["exploratory", "optimal", "uniform"]


def uniform(mdp: MDP | Known) -> Policy:
    """Uniform over each state's actions. An agent may pass its `known`.

    Args:
        mdp: an MDP, or its `known`.

    Returns:
        Probabilities [S, A], or a flat array of rules for structured actions.
    """
    known = mdp if isinstance(mdp, Known) else require_mdp(mdp).known
    return known.actions.uniform()


def exploratory(mdp: MDP) -> Policy:
    """The policy that agents get as their `exploratory` oracle.

    Args:
        mdp: any MDP.

    Returns:
        For a table, probabilities [S, A] or [H, S, A].
    """
    return require_mdp(mdp).exploratory


def optimal(mdp: MDP) -> Policy:
    """Uniform over the optimal actions of each stage and state.

    Args:
        mdp: any MDP.

    Returns:
        For a table, probabilities [H, S, A].
    """
    return exact_optimum(require_mdp(mdp)).policy

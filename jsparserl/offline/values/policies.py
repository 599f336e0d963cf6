"""A policy in any of its forms, as its choices at a log's points."""

from typing import Any, NamedTuple

import numpy as np

from jsparserl.common.arrays import distribution, real_array
from jsparserl.offline.fit import Fit
from jsparserl.offline.fitting.points import Points
from jsparserl.offline.log import some, unnamed
from jsparserl.offline.states import realign


class Rules(NamedTuple):
    """In proportion to a policy's probabilities, and last for actions that the log lacks."""

    table: np.ndarray  # [stages or 1, P, A + 1]; a point with a stage of its own has one rule

    def at(self, stage: int) -> np.ndarray:
        """Probabilities [P, A + 1]."""
        rule = self.table[stage % len(self.table)]
        return rule / (rule @ np.ones(rule.shape[1]))[:, None]


def rules_of(policy: Any, points: Points, horizon: int | None) -> Rules:
    """Only available actions are taken. Where a policy wants none of them, each is as likely."""
    labels = points.log.labels
    if isinstance(policy, Fit):
        choices = policy.labels
    elif isinstance(policy, str) and policy == "uniform":
        choices, table = labels, np.ones((1, len(points), len(labels)), bool)
    elif callable(policy):
        rule = real_array("policy(states)", _as_probabilities(policy(points.states()), labels))
        # Actions that are numbered from 0 may go on past those that were logged.
        numbered = labels.dtype.kind in "iu" and 0 == labels[0] <= labels[-1] < rule.shape[-1]
        choices = np.arange(rule.shape[-1]) if numbered else labels
        if rule.shape != (len(points), len(choices)):
            raise ValueError(
                f"policy(states) must be probabilities [n, A] = {[len(points), len(labels)]}, "
                f"got {list(rule.shape)}"
            )
        table = np.asarray(distribution("policy(states)", rule))[None]
    else:
        raise ValueError(f"policy must be a fit, a function, 'logged' or 'uniform', got {policy!r}")
    same = np.array(
        [[a == b or str(a) == str(b) for b in labels.tolist()] for a in choices.tolist()]
    )
    if not same.any():
        raise ValueError(f"the policy's actions {choices} are not the log's {labels}")
    is_logged: Any = same.any(axis=1)
    available = points.available[:, same.argmax(axis=1)] | ~is_logged[None]
    if isinstance(policy, Fit):
        table = _choices(policy, points, horizon, available)
    table = table * available[None]
    unlogged = table[..., ~is_logged].sum(axis=-1, keepdims=True, dtype=table.dtype)
    table = np.concatenate([table[..., same.argmax(axis=0)] * same.any(axis=0), unlogged], axis=-1)
    stages, lost = np.nonzero(~table.any(axis=-1))
    table[stages, lost, :-1] = points.available[lost]
    return Rules(table)


def _as_probabilities(answer: Any, labels: np.ndarray) -> Any:
    """A function may name an action for each state, as `Fit.act` does."""
    if np.ndim(answer) != 1:
        return answer
    actions = np.asarray(answer)
    taken = actions.astype(object)[:, None] == labels.astype(object)[None]
    if (stray := ~taken.any(axis=1)).any():
        raise ValueError(
            "policy(states) must be probabilities [n, A], or n of the log's actions "
            f"({some(labels)}), got {actions[stray].tolist()[0]!r}"
        )
    return taken.astype(float)


def _choices(fit: Fit, points: Points, horizon: int | None, available: np.ndarray) -> np.ndarray:
    if fit.settings.get("available") == "given" and points.log.available is None:
        raise ValueError("this fit's actions are not always available: give the log `available`")
    states = _as_read_by(fit, points)
    available = available | ~available.any(axis=1, keepdims=True)
    if points.stages is not None:
        return points.by_stage(fit._rule, states, available)[None] > 0
    stages = range(horizon if fit.settings["horizon"] and horizon else 1)
    return np.array([rule > 0 for rule in fit._rules(states, stages, available)])


def _as_read_by(fit: Fit, points: Points) -> np.ndarray:
    """Its needed features. A simulator's log may hold states, or their features as in `collect`."""
    log, actions = points.log, range(fit.settings.get("paired_actions", 0))
    if actions and log.names == [f"{name}[{a}]" for a in actions for name in fit.names]:
        return points.states().reshape(len(points), len(actions), -1)[..., fit._needed]
    if log.features == fit.features and not actions:
        return points.states(fit._needed)
    if not fit.function:
        return realign(points.states(), log.features, fit.features, fit._needed)
    if log.features == unnamed(len(fit.features)) and not actions:
        raise ValueError(
            "the log's columns have no names, and could be the simulator's states or this policy's "
            "features. Name features as in `fit.names`, which `collect` does if the simulator has "
            "`feature_names`, and give states any other names"
        )
    return fit._encode(points.states())

"""How a table's rows make episodes: their order, which are decisions, and how each one ended."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.offline.columns import Table, listed
from jsparserl.offline.reading.roles import ENDINGS, USUAL


class Layout(NamedTuple):
    """The rows in order, each with the action taken in its state and the reward that followed."""

    table: Table
    episodes: np.ndarray  # [rows]
    acted: np.ndarray  # false for a last row that holds only a state
    ends: np.ndarray  # whether this row's action terminated the episode
    lagged: list[str]  # the roles that stood on the row that they led to

    @property
    def last(self) -> np.ndarray:
        """Marks each episode's last row."""
        return np.diff(self.episodes, append=-1) != 0


def arrange(
    table: Table, roles: dict[str, str], twins: list[str], terminated: Any, lagged: Any
) -> Layout:
    """Reads the layout. `twins` are the next state's columns, if there are any."""
    table, episodes = _in_order(table, roles, bool(twins), terminated)
    last = np.diff(episodes, append=-1) != 0
    moved = _lagged(table, roles, last, lagged)
    if moved:
        columns = [roles[x] for x in (*moved, *["propensity"] * ("action" in moved)) if x in roles]
        below = table.frame[columns].iloc[np.minimum(np.arange(len(last)) + 1, len(last) - 1)]
        frame = table.frame.assign(**{name: below[name].array for name in columns})
        table = dataclasses.replace(table, frame=frame)

    marks = {role: _marks(table, roles.get(role)) for role in ENDINGS}
    if "episode" in roles:
        # A row after the ending, which pays nothing, is the state in which the episode ended.
        idle = last & (np.nan_to_num(table.parsed(roles["reward"])) == 0)
        final = idle & np.roll(np.any(list(marks.values()), axis=0) & ~last, 1)
    else:
        final = np.zeros_like(last)
    final |= last & (table.missing(roles["action"]) | bool(moved))
    final |= last & marks["last"] & np.all([table.missing(name) for name in twins], axis=0)
    if not moved and lagged is None:
        _refuse_rewards_without_actions(table, roles, final)
    closing = ~final & (last | np.roll(final, -1))  # each episode's last decision
    for role, marked in marks.items():
        if (early := marked & ~final & ~closing).any():
            problem = "the episode ends here, but has later rows. Name the `step` if they are out"
            advice = "of order, or name the episode's column as `env` if it spans several"
            table.refuse(roles[role], early, f"{problem} {advice}")
        marks[role] = closing & (marked | ~last & np.roll(marked, -1))

    ends, cut = marks["terminated"], marks["truncated"]
    name = checks.plain(roles.get("terminated", ""))
    if terminated is True:
        ends = closing & ~cut
    elif terminated is None and not name:
        ends = marks["done"] & ~cut
    elif name in USUAL["done"] or (name not in USUAL["terminated"] and ends[cut].all()):
        ends = ends & ~cut  # the column marks endings of both kinds
    return Layout(table, episodes, ~final, ends, moved)


def _marks(table: Table, column: str | None) -> np.ndarray:
    """A column of flags, in which an empty cell is false."""
    marks = np.zeros(len(table.frame), bool)
    if column is not None:
        filled = ~table.missing(column)
        marks[filled] = table.take(filled, column).flags(column)
    return marks


def _lagged(table: Table, roles: dict[str, str], last: np.ndarray, lagged: Any) -> list[str]:
    """Which of the action and the reward stand on the row that they led to."""
    if isinstance(lagged, bool | np.bool_):
        return ["action", "reward"] * bool(lagged)
    if lagged is not None:
        return [checks.choice("lagged role", x, ("action", "reward")) for x in listed(lagged)]
    first = np.roll(last, 1)
    no_action, no_reward = (table.missing(roles[role]) for role in ("action", "reward"))
    if last.all():
        return []
    if no_action[first].all():
        if not no_reward[first].all():
            problem = "no episode's first row has an action. If actions and rewards stand on the"
            table.refuse(roles["action"], first, f"{problem} row that they led to, set `lagged`")
        return ["action", "reward"]
    return ["reward"] if no_reward[first].all() and no_action[last].all() else []


def _refuse_rewards_without_actions(table: Table, roles: dict[str, str], final: np.ndarray) -> None:
    reward = roles["reward"]
    finals = table.take(final & ~table.missing(reward), reward)
    if (paid := finals.numbers(reward) != 0).any():
        problem = (
            "no action earned {}, on a row that holds only a last state. If rewards stand on the "
            "row that they led to, set `lagged` to 'reward', or to True if actions do too. If "
            "such rewards mean nothing, set it to False"
        )
        if "last" in roles:
            problem += f". If last rows are decisions, list {roles['last']!r} in `ignore`"
        finals.refuse(reward, paid, problem)


def _in_order(
    table: Table, roles: dict[str, str], has_next: bool, terminated: Any
) -> tuple[Table, np.ndarray]:
    """The table with each episode's rows together and in order, and the rows' episode numbers."""
    labels = {x: table.text(roles[x]).to_numpy() for x in ("env", "episode") if x in roles}
    keys = pd.DataFrame({"group": np.zeros(len(table.frame), int)})
    if labels:
        keys["group"] = pd.DataFrame(labels).groupby(list(labels), sort=False).ngroup()
    step = roles.get("step")
    if step and "episode" in roles:
        keys["step"] = table.times(step, keys["group"].to_numpy())
        if (repeated := keys.duplicated()).any():
            table.refuse(step, repeated, "its episode has the step {} twice")
    elif not (table.ordered or has_next or keys["group"].is_monotonic_increasing):
        raise ValueError("episodes are spread over several files. Name the `step` that orders them")
    keys = keys.sort_values(list(keys), kind="stable")
    if not keys.index.is_monotonic_increasing:
        table = dataclasses.replace(table, frame=table.frame.iloc[keys.index])
    groups = keys["group"].to_numpy()
    if "episode" not in roles:
        return table, _by_flags(table, roles, groups, has_next, terminated)
    if step and not has_next:
        _warn_of_gaps(table, step, keys.groupby("group")["step"].diff())
    return table, groups


def _by_flags(
    table: Table, roles: dict[str, str], copies: np.ndarray, has_next: bool, terminated: Any
) -> np.ndarray:
    """Episode numbers for rows that have none, and can only be joined to their neighbours."""
    flags = ["last"] if "last" in roles else [role for role in ENDINGS if role in roles]
    if not flags and "first" not in roles:
        if terminated is True and not has_next and "env" not in roles:
            return np.arange(len(copies))
        if terminated is True or not (has_next or "env" in roles):
            raise ValueError(
                "name the column that tells episodes apart with `episode`"
                + ", or give each feature x a column next_x. If each row is a decision of its "
                "own, as in a bandit's log, set `terminated` to True" * (not has_next)
            )
    starts = _marks(table, roles.get("first")) | (np.diff(copies, prepend=-1) != 0)
    for role in flags:
        starts[1:] |= _marks(table, roles[role])[:-1]
    is_whole = len(flags) > 1 or {"first", "last", "done"} & set(roles) or starts.all()
    if not has_next and not is_whole:
        warnings.warn(
            "no column is named as `episode`, so each row is taken to lead to the one below "
            "it, unless it is marked as an episode's last",
            stacklevel=5,
        )
    if (step := roles.get("step")) and not starts.all():
        times = pd.Series(table.times(step, 0 * copies))
        if (stray := (times <= times.shift()) & (times > times.min()) & ~starts).any():
            problem = "{} neither follows the step above nor starts an episode. Name the `episode`"
            table.refuse(step, stray, f"{problem} or the `env`, or list this column in `ignore`")
        starts |= (times <= times.shift()).to_numpy()
    return np.cumsum(starts) - 1


def _warn_of_gaps(table: Table, step: str, rises: pd.Series) -> None:
    """A counter that skips, as it does after `dropna`, would make two steps look like one."""
    if (skips := rises > 1).any() and rises.median() == 1:
        warnings.warn(
            f"column {step!r} skips {skips.sum():,} times, first at row "
            f"{table.frame.index[skips.argmax()]}, and each skip counts as one step. If rows are "
            "missing, start a new episode there, or give each feature x a column next_x",
            stacklevel=5,
        )

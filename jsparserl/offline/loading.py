"""`load`: from a table's rows to transitions, with their next states and their endings."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.offline.columns import Feature, Table, listed, spelling
from jsparserl.offline.log import Log, from_arrays
from jsparserl.offline.reading import read_table
from jsparserl.offline.roles import (
    USUAL,
    column_name,
    find_roles,
    is_done,
    next_names,
    refuse_done,
    state_columns,
)


def load(
    source: Any,
    *,
    action: str | None = None,
    reward: str | None = None,
    episode: str | None = None,
    step: str | None = None,
    terminated: str | bool | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    decimal: str | None = None,
) -> Log:
    """Reads a log with one row for each step.

    If every feature `x` has a column `next_x` or `x_next`, those hold the next state. Otherwise it
    is the episode's next row, and a last row that did not terminate is only a next state. Names
    match in any letter case, and a column that is called as its argument need not be named. A
    column `truncated` or `timeout` marks the episodes that were cut off.

    Args:
        source: a CSV file, a Parquet file or a DataFrame.
        action: the column of actions, which may be any labels.
        reward: the column of the rewards that followed them.
        episode: the column that tells episodes apart. Their rows may be interleaved.
        step: a column of numbers or ISO dates that orders each episode; by default the rows do.
        terminated: the column that is true where an episode really ended. Or True if every episode
            ends at its last row, and False if the log cuts them all off.
        features: the columns of the state; by default all the others.
        ignore: columns to leave out.
        categories: columns whose numbers are labels. Columns of text need not be listed. The
            step's column becomes part of the state if it is listed.
        decimal: "." or ","; by default what the first rows show.

    Returns:
        A `Log` of n transitions, whose `states` are [n, p].
    """
    named = {"action": action, "reward": reward, "episode": episode, "step": step}
    if isinstance(terminated, bool | np.bool_):
        terminated = bool(terminated)
    else:
        named["terminated"] = terminated
    given = {role: column_name(role, name) for role, name in named.items()}
    try:
        wanted = [given["action"] or "action", given["reward"] or "reward"]
        table = read_table(source, wanted, _labels(given, categories), decimal)
        ignored, grouped = table.find_all(ignore), table.find_all(categories)
        chosen = None if features is None else table.find_all(features)
        roles = find_roles(table, given, ignored, chosen or [])
        if isinstance(terminated, bool) and "terminated" in roles:
            raise ValueError(f"terminated={terminated} contradicts {roles['terminated']!r}")
        taken = [name for role, name in roles.items() if role != "step" or name not in grouped]
        others = [name for name in table.frame if name not in (*taken, *ignored)]
        following = state_columns(others, chosen)
        if terminated is None and "terminated" not in roles:
            refuse_done(others)
        table, episodes = _in_order(table, roles, all(following.values()))
        return _assemble(table, episodes, roles, following, grouped, terminated)
    except ValueError as error:
        place = f"{source}: " if isinstance(source, str | Path) else ""
        raise ValueError(f"{place}{str(error).strip()}") from None


def _labels(given: dict[str, str | None], categories: Sequence[str]) -> list[str]:
    """What the columns of labels may be called."""
    names = [x for name in listed(categories) for x in (name, *next_names(name))]
    for role in ("action", "episode"):
        names += [name] if (name := given[role]) else USUAL[role]
    return names


def _assemble(
    table: Table,
    episodes: np.ndarray | None,
    roles: dict[str, str],
    following: dict[str, Any],
    categories: list[str],
    terminated: Any,
) -> Log:
    has_next = all(following.values())
    last = np.zeros(len(table.frame), bool)
    if episodes is not None:
        last = np.append(episodes[1:] != episodes[:-1], True)
    elif terminated is True:
        raise ValueError("terminated=True needs the column of the episode, as `episode`")
    # A last row may hold only the state in which its episode ended.
    acted = ~last | ~table.missing(roles["action"])
    _refuse_rewards_without_actions(table, roles["reward"], acted)
    ends = _marked(table, roles.get("terminated"), acted, last)
    cut = _marked(table, roles.get("truncated"), acted, last)
    if terminated is True:
        ends = acted & (last | ~np.roll(acted, -1))
    if terminated is True or is_done(roles.get("terminated", "")):
        ends &= ~cut
    kept = acted & (has_next | ends | ~last)
    if not kept.any():
        raise ValueError(
            "every episode is one row with no next state. If each ends there, set terminated=True"
        )
    if terminated is None and "terminated" not in roles:
        _warn_of_lost_rewards(table, roles["reward"], kept)

    rows, onward = np.flatnonzero(kept), ~ends[kept]
    successors = rows[onward] + (not has_next)
    features, twins = [], []
    for name, twin in following.items():
        seen = [""]
        if name in categories or table.take(rows, name).is_text(name):
            then = table.take(successors, twin or name).categories(twin or name)
            seen = np.union1d(table.take(rows, name).categories(name), then).tolist()
            if len(set(map(spelling, seen))) < len(seen):
                raise ValueError(f"columns {name!r} and {twin!r} spell a label in two ways: {seen}")
        features += [Feature(name, category) for category in seen]
        twins += [Feature(twin or name, category) for category in seen]
    states = table.matrix(features, rows)
    next_states = states.copy()  # nothing follows a terminated step
    table.fill(next_states, np.flatnonzero(onward), twins, successors)
    steps = table.take(rows, roles["action"], roles["reward"])
    log = from_arrays(
        states,
        steps.labels(roles["action"]),
        steps.numbers(roles["reward"]),
        next_states,
        ends[kept],
        None if episodes is None else episodes[kept],
    )
    return dataclasses.replace(log, features=tuple(features))


def _marked(table: Table, column: str | None, acted: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The steps that a column marks as an episode's last, there or on the final state's row."""
    marks = np.zeros_like(last)
    if column is not None:
        filled = acted | ~table.missing(column)
        marks[filled] = table.take(filled, column).flags(column)
        if last.any() and (early := marks & ~last & np.roll(acted, -1)).any():
            table.refuse(column, early, "the episode ends here, but has later rows")
    return acted & (marks | ~last & np.roll(marks & ~acted, -1))


def _refuse_rewards_without_actions(table: Table, reward: str, acted: np.ndarray) -> None:
    finals = table.take(~acted & ~table.missing(reward), reward)
    if (paid := finals.numbers(reward) != 0).any():
        finals.refuse(reward, paid, "no action earned {}. Move it to the last action's row")


def _in_order(table: Table, roles: dict[str, str], has_next: bool) -> tuple[Table, Any]:
    """The table with each episode's rows together and in order, and the rows' episode numbers."""
    if "episode" not in roles:
        if has_next:
            if step := roles.get("step"):
                _refuse_interleaved(table, step)
            return table, None
        marks = [table.flags(roles[x]) for x in ("terminated", "truncated") if x in roles]
        if not marks:
            raise ValueError(
                "name the column that tells episodes apart with `episode`, or give each feature x "
                "a column next_x"
            )
        if len(marks) == 1:
            warnings.warn(
                "no column is named as `episode`, so each row is taken to lead to the one below "
                "it, unless it is marked as an episode's last",
                stacklevel=3,
            )
        return table, np.cumsum(np.any(marks, axis=0)) - np.any(marks, axis=0)
    keys = pd.DataFrame({"episode": pd.factorize(table.text(roles["episode"]))[0]})
    if step := roles.get("step"):
        keys["step"] = table.times(step)
        if (repeated := keys.duplicated()).any():
            table.refuse(step, repeated, "its episode has the step {} twice")
    keys = keys.sort_values(list(keys), kind="stable")
    if not keys.index.is_monotonic_increasing:
        table = Table(table.frame.iloc[keys.index], table.decimal)
    if step and not has_next and keys["step"].dtype.kind == "f":
        _warn_of_gaps(table, step, keys.groupby("episode")["step"].diff())
    return table, keys["episode"].to_numpy()


def _refuse_interleaved(table: Table, step: str) -> None:
    """Rows without an episode can only be joined to their neighbours."""
    times = pd.Series(table.times(step))
    if (stray := (times <= times.shift()) & (times > times.min())).any():
        problem = "{} neither follows the step above nor starts an episode"
        table.refuse(step, stray, f"{problem}. Name the `episode`, or list this column in `ignore`")


def _warn_of_gaps(table: Table, step: str, rises: pd.Series) -> None:
    """A counter that skips, as it does after `dropna`, would make two steps look like one."""
    if (skips := rises > 1).any() and rises.median() == 1:
        warnings.warn(
            f"column {step!r} skips {skips.sum():,} times, first at row "
            f"{table.frame.index[skips.argmax()]}, and each skip counts as one step. If rows are "
            "missing, start a new episode there, or give each feature x a column next_x",
            stacklevel=4,
        )


def _warn_of_lost_rewards(table: Table, reward: str, kept: np.ndarray) -> None:
    """Outcomes are often written on the last row, where it matters most how the episode ended."""
    lost = table.take(~kept & ~table.missing(reward), reward).numbers(reward)
    if lost.any():
        warnings.warn(
            f"nothing says whether the episodes ended, so they count as cut off, and the rewards "
            f"of their {len(lost):,} last rows are not used. Set `terminated` to a column, to "
            "True if they all ended, or to False if none did",
            stacklevel=4,
        )

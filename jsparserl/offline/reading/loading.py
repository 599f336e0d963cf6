"""`load`: from a table's rows to transitions, with their next states and their endings."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.offline.arrays import from_arrays
from jsparserl.offline.columns import MISSING, Feature, Table, listed, spelling
from jsparserl.offline.log import Log, some
from jsparserl.offline.reading.censoring import surplus_endings
from jsparserl.offline.reading.layouts import Layout, arrange
from jsparserl.offline.reading.roles import (
    USUAL,
    column_name,
    find_roles,
    next_names,
    refuse_endings_as_state,
    refuse_unclear_endings,
    state_columns,
    twin,
)
from jsparserl.offline.reading.sources import read_table

_CUTS = "truncated", "done", "last"


def load(
    source: Any,
    *,
    action: str | None = None,
    reward: str | None = None,
    episode: str | None = None,
    step: str | None = None,
    env: str | None = None,
    terminated: str | bool | None = None,
    truncated: str | None = None,
    propensity: str | None = None,
    available: Mapping[Any, str] | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    lagged: str | bool | None = None,
    autoreset: bool | None = None,
    decimal: str | None = None,
) -> Log:
    """Reads a log with one row for each step. Print it to see what was understood.

    If every feature `x` has a column `next_x` or `x_next`, those hold the next state. Otherwise it
    is the episode's next row, and a last row that did not terminate is only a next state. Names
    match in any letter case, and a column that is called as its argument need not be named.

    Losing only the last rows that did not terminate would make endings look too common. So at each
    step the same share of the endings is left out, unless episodes end on the clock there. This
    assumes that the state does not decide who is cut off. A last row whose action or reward is
    empty counts as no loss.

    It also reads these layouts:

    - RLDS, known by `is_first`, `is_last` and `is_terminal`. Its last rows hold only a state.
    - Gymnasium's vector environments, known by rows that pay 0 and lead to a start. Those resets
      are left out, and copies are told apart by `env` or by their next states.
    - SCOPE-RL, for which you must give `truncated="terminal"`, since its `done` marks both endings.

    Without `episode`, it needs next-state columns or flags on the last rows. Next states may be
    empty where an episode terminated, and otherwise check the order of the rows. A step counter
    that skips gets a warning. A propensity is a logarithm if its column's name holds `log_prob`.
    Names also ignore spaces and underscores, and a column may be a level of the index. A column
    that looks like a flag of endings becomes state only if `features` lists it.

    An empty cell is the category `(missing)`, or for a number the column's median, with an
    indicator such as `age=(missing)`. A CSV file is in UTF-8, and may have semicolons or tabs,
    decimal commas, thousands separators, a byte-order mark, a title above the header, empty rows,
    an index column, and yes or no for flags. A cell with two readings is refused with its row and
    column, such as `1,200` with no other sign of the decimal mark, or `01/03/2024` where it would
    change the order.

    Args:
        source: a CSV file, which may be compressed, a Parquet file or folder, or a DataFrame.
        action: the column of actions, which may be any labels.
        reward: the column of the rewards that followed them.
        episode: the column that tells episodes apart. Their rows may be interleaved.
        step: a column of numbers, dates or durations that orders each episode; by default the
            rows do.
        env: the column that tells the copies of a vector environment apart.
        terminated: the column that is true where an episode really ended. Or True if every episode
            ends at its last row, and False if the log cuts them all off. Without episodes, True
            makes each row a decision of its own.
        truncated: the column that is true where an episode was cut off.
        propensity: the column of the probability that each logged action had of being chosen.
        available: for each action that is not always allowed, the column that is true where it is.
        features: the columns of the state; by default all the others.
        ignore: columns to leave out.
        categories: columns whose numbers are labels. Columns of text need not be listed. The
            step's column becomes part of the state if it is listed.
        lagged: True if the action and the reward stand on the row that they led to, or "reward"
            if only that does. By default, empty cells on the first rows show it.
        autoreset: as for `from_arrays`.
        decimal: "." or ","; by default what the first rows show.

    Returns:
        A `Log` of n transitions, whose `states` are [n, p].
    """
    named: dict[str, Any] = {"action": action, "reward": reward, "episode": episode, "step": step}
    named |= {"env": env, "truncated": truncated, "propensity": propensity, "terminated": None}
    if isinstance(terminated, bool | np.bool_):
        terminated = bool(terminated)
    else:
        named["terminated"] = terminated
    given = {role: column_name(role, name) for role, name in named.items()}
    if not isinstance(available, Mapping | None):
        raise ValueError("`available` must map actions to columns, as in {'drug': 'eligible'}")
    with checks.about(source if isinstance(source, str | Path) else None):
        wanted = [x for role, usual in USUAL.items() for x in listed(given.get(role) or usual)]
        wanted += [*listed(features), *listed(categories), *(available or {}).values()]
        table = read_table(source, wanted, _labels(given, categories), decimal)
        ignored, grouped = table.find_all(ignore), table.find_all(categories)
        chosen = None if features is None else table.find_all(features)
        roles = find_roles(table, given, ignored, chosen or [])
        if isinstance(terminated, bool) and "terminated" in roles:
            raise ValueError(
                f"terminated={terminated} contradicts {roles['terminated']!r}. If that column "
                "marks a time limit, name it as `truncated`"
            )
        refuse_unclear_endings(roles, terminated is not None)
        flags, masks = _flag_columns(table, roles["action"], available)
        if chosen is not None:  # a policy must see what it may do
            chosen += [x for x in dict.fromkeys(flags.values()) if x not in (*chosen, *masks)]
        if "last" in roles:  # RLDS's is 0 at an ending
            ignored += [name for name in table.frame if checks.plain(name) == "discount"]
        taken = [name for role, name in roles.items() if role != "step" or name not in grouped]
        others = [name for name in table.frame if name not in {*taken, *ignored, *masks}]
        following = state_columns(others, chosen)
        twins = [name for name in following.values() if name]
        layout = arrange(table, roles, twins, terminated, lagged)
        if chosen is None and not twins:
            unlisted = [name for name in following if name not in (*grouped, *flags.values())]
            refuse_endings_as_state(layout.table, unlisted, layout.episodes)
        is_told = terminated is not None or bool({"terminated", "done"} & set(roles))
        log = _assemble(layout, roles, following, grouped, flags, autoreset, is_told)
    used = {*roles.values(), *following, *twins, *masks, *flags.values()}
    notes = {
        "next state": "its own columns" if twins else "the next row" * (not log.terminated.all()),
        "roles": ", ".join(f"{role}={name!r}" for role, name in roles.items()),
        "lagged": layout.lagged and f"{' and '.join(layout.lagged)}, moved up one row",
        "available": some([f"{label} where {name!r}" for label, name in flags.items()]),
        "missing": _missing_counts(log),
        "columns left out": some([name for name in table.frame if name not in used]),
    }
    return dataclasses.replace(log, notes={name: str(x) for name, x in notes.items() if x})


def _labels(given: dict[str, str | None], categories: Sequence[str]) -> list[str]:
    """What the columns of labels may be called."""
    names = [x for name in listed(categories) for x in (name, *next_names(name))]
    for role in ("action", "episode"):
        names += [name] if (name := given[role]) else USUAL[role]
    return names


def _flag_columns(
    table: Table, action: str, available: Mapping[Any, str] | None
) -> tuple[dict[str, str], list[str]]:
    """Each restricted action's column, and those of `Log.to_frame`, which are no state."""
    own = {x.removeprefix("available_"): x for x in table.frame if x.startswith("available_")}
    if not own and not available:
        return {}, []
    actions = table.take(~table.missing(action), action).labels(action)
    labels = [str(label) for label in np.unique(actions)]
    flags = {label: name for label, name in own.items() if label in labels}
    masks = [x for name in flags.values() for x in (name, f"next_{name}")]
    for label, name in (available or {}).items():
        known = str(label) if str(label) in labels else checks.choice("action", label, labels)
        flags[known] = table.find(name)
    return flags, masks


def _assemble(
    layout: Layout,
    roles: dict[str, str],
    following: dict[str, Any],
    categories: list[str],
    flags: dict[str, str],
    autoreset: bool | None,
    is_told: bool,
) -> Log:
    table, has_next = layout.table, all(following.values())
    leads_on = ~layout.last
    if has_next:
        leads_on |= ~np.all([table.missing(x) for x in following.values()], axis=0)
    lost = layout.acted & ~leads_on & ~layout.ends
    surplus = surplus_endings(layout, roles, lost)
    kept = layout.acted & ~lost & ~surplus
    if not kept.any():
        raise ValueError(
            "every episode is one row with no next state. If each ends there, set terminated=True"
        )
    if not is_told:
        _warn_of_lost_rewards(table, roles["reward"], lost)

    rows, onward = np.flatnonzero(kept), ~layout.ends[kept]
    successors = rows[onward] + (not has_next)
    features, twins = _features(table, following, categories, rows, successors)
    states = table.matrix(features, rows)
    next_states = states.copy()
    table.fill(next_states, np.flatnonzero(onward), twins, successors)
    if has_next:  # nothing follows a terminated step, but its last state gives a reset away
        table.fill(next_states, np.flatnonzero(~onward), twins, rows[~onward], strict=False)
    steps = table.take(rows, *roles.values())
    actions = steps.labels(roles["action"])
    extras: dict[str, Any] = {"autoreset": autoreset}
    if name := roles.get("propensity"):
        chances = steps.numbers(name)
        extras["propensities"] = np.exp(chances) if "logprob" in checks.plain(name) else chances
    if flags:
        labels = [str(label) for label in np.unique(actions)]
        now, then = np.ones((2, len(rows), len(labels)), bool)
        for label in set(flags) & set(labels):
            name, place = flags[label], labels.index(label)
            later = twin(name, table.frame) if has_next else name
            if later is None:
                raise ValueError(f"column {name!r} has no 'next_{name}', as other columns do")
            now[:, place] = table.take(rows, name).flags(name)
            then[onward, place] = table.take(successors, later).flags(later)
        extras |= {"available": now, "next_available": then}
    if has_next and "episode" not in roles:  # the states show best which rows join
        cut = [table.take(rows, roles[x]).parsed(roles[x]) == 1 for x in _CUTS if x in roles]
        restarts = layout.last[kept] & bool({"first", "step", "env"} & set(roles))
        extras["truncated"] = np.any([restarts, *cut], axis=0)
    else:
        extras["episodes"] = layout.episodes[kept]
    rewards = steps.numbers(roles["reward"])
    log = from_arrays(states, actions, rewards, next_states, ~onward, **extras)
    log.next_states[log.terminated] = log.states[log.terminated]
    left_out = {
        "that hold only a last state": int(np.sum(~layout.acted)),
        "that were cut off with no next state": int(lost.sum()),
        "that terminated, to keep endings in proportion": int(surplus.sum()),
    }
    places = {str(label): place for place, label in enumerate(log.labels)}
    log = dataclasses.replace(
        log,
        features=tuple(features),
        flags={places[label]: name for label, name in flags.items() if label in places},
        left_out=left_out | log.left_out,
    )
    return _after_resets(log) if log.rewards.size < len(rows) else log


def _features(
    table: Table, following: dict[str, Any], categories: list[str], rows: Any, successors: Any
) -> tuple[list[Feature], list[Feature]]:
    """The features as the state's columns hold them, and as the next state's do."""
    features, twins = [], []
    for name, later in following.items():
        later = later or name
        now, then = table.take(rows, name), table.take(successors, later)
        blank = now.missing(name)
        if name in categories or (then.is_text(later) if blank.all() else now.is_text(name)):
            seen = np.union1d(now.categories(name), then.categories(later)).tolist()
            if len(set(map(spelling, seen))) < len(seen):
                raise ValueError(
                    f"columns {name!r} and {later!r} spell a label in two ways: {seen}"
                )
            own = [Feature(name, category) for category in seen]
        elif blank.any() or then.missing(later).any():
            own = [Feature(name, fill=_middle(now.parsed(name))), Feature(name, MISSING)]
        else:
            own = [Feature(name)]
        features += own
        twins += [feature._replace(column=later) for feature in own]
    return features, twins


def _after_resets(log: Log) -> Log:
    """The features without a trace of the rows that resets took."""
    features = list(log.features)
    for place, feature in enumerate(features):
        if feature.fill is not None:  # its indicator comes next
            fill = _middle(log.states[log.states[:, place + 1] == 0, place])
            features[place] = feature._replace(fill=fill)
            for states in log.states, log.next_states:
                states[states[:, place + 1] == 1, place] = fill
    seen = log.states.any(axis=0) | log.next_states[~log.terminated].any(axis=0)
    seen |= [feature.category in ("", MISSING) for feature in log.features]
    kept = tuple(features[place] for place in np.flatnonzero(seen))
    states, following = log.states[:, seen], log.next_states[:, seen]
    return dataclasses.replace(log, states=states, next_states=following, features=kept)


def _middle(values: np.ndarray) -> float:
    """What stands for a missing number."""
    return float(np.nanmedian(values)) if np.isfinite(values).any() else 0.0


def _missing_counts(log: Log) -> str:
    fills = {x.column: f" (taken as {x.fill:g})" for x in log.features if x.fill is not None}
    counts = [
        f"{log.states[:, place].sum():,.0f} in {x.column!r}{fills.get(x.column, '')}"
        for place, x in enumerate(log.features)
        if x.category == MISSING
    ]
    return some(counts)


def _warn_of_lost_rewards(table: Table, reward: str, rows: np.ndarray) -> None:
    """Outcomes are often written on the last row, where it matters most how the episode ended."""
    lost = table.take(rows & ~table.missing(reward), reward).numbers(reward)
    if lost.any():
        warnings.warn(
            f"nothing says whether the episodes ended, so they count as cut off, and the rewards "
            f"of their {len(lost):,} last rows are not used. Set `terminated` to a column, to "
            "True if they all ended, or to False if none did",
            stacklevel=4,
        )

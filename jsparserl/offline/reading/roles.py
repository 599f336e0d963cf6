"""Which columns of a table play which part: the action, the reward, the state and so on."""

import re
import warnings
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.offline.columns import Table

# The names under which a column is found without being named.
USUAL = {
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "episode": ("episode", "episodeid", "episodeindex"),
    "step": ("step", "timestep"),
    "env": ("envid", "envindex", "envidx"),
    "terminated": ("terminated", "terminal", "terminals", "terminations", "isterminal"),
    "truncated": ("truncated", "timeout", "timeouts", "truncations", "timelimit.truncated"),
    "done": ("done", "dones"),  # the old Gym flag, for real endings and time limits alike
    "first": ("isfirst", "episodestart", "episodestarts"),
    "last": ("islast",),  # RLDS: the row holds only a state
    "propensity": (
        *("propensity", "propensities", "propensityscore", "pscore"),
        *("actionprob", "actionprobs", "actionprobability", "behaviorprob", "behaviourprob"),
        *("logprob", "logprobs", "actionlogprob", "actionlogprobs"),
    ),
}
ENDINGS = "terminated", "truncated", "done", "last"

_LIKE_AN_ENDING = re.compile(
    r"(is|not|next|infos?|episode|timelimit|\W)*"
    r"(done|terminal|terminated|termination|truncated|truncation|timeout|steptype)s?"
)
_FEWEST_MARKS = 5


def column_name(role: str, value: Any) -> str | None:
    """An argument that names a column, as text."""
    if value is not None and not isinstance(value, str | int):
        raise ValueError(
            f"`{role}` must be the name of a column, got {type(value).__name__}. "
            "Add the values to the table, or use `from_arrays`"
        )
    return None if value is None else str(value)


def find_roles(
    table: Table, given: dict[str, str | None], ignored: list[str], chosen: list[str]
) -> dict[str, str]:
    """The column of each part that has one. Only the step can be a `chosen` feature too."""
    roles = {role: table.find(name) for role, name in given.items() if name is not None}
    if len(set(roles.values())) < len(roles):
        raise ValueError(f"one column cannot play two parts: {roles}")
    free = [name for name in table.frame if name not in (*roles.values(), *ignored)]
    for role in [role for role in USUAL if role not in roles]:
        found = [name for name in free if checks.plain(name) in USUAL[role]]
        found = [name for name in found if role == "step" or name not in chosen]
        if len(found) > 1:  # one with a next state is part of the state
            found = [name for name in found if not twin(name, free)] or found
        if len(found) == 1:
            roles[role] = found[0]
        elif found or role in ("action", "reward"):
            listed = ", ".join((found or free)[:24])
            how = f"with `{role}`" if role in given else "by listing the others in `ignore`"
            raise ValueError(f"name the column of the {role} {how}. There are: {listed}")
    return roles


def refuse_unclear_endings(roles: dict[str, str], settled: bool) -> None:
    """Asks what `done` means, unless the user has `settled` it or the other flags do."""
    done, ending = roles.get("done"), roles.get("terminated", "")
    if settled or not done or "truncated" in roles:
        return
    if not ending:
        raise ValueError(
            f"column {done!r} may mark real endings or time limits. Name it as `terminated` "
            "if nothing can be earned after it, and otherwise as `truncated`"
        )
    if checks.plain(ending) in ("terminal", "terminals"):
        raise ValueError(
            f"columns {done!r} and {ending!r} can be read in two ways. If {ending!r} marks real "
            f"endings, name it as `terminated`. If it marks the time limit, as in SCOPE-RL, name "
            f"it as `truncated`"
        )


def refuse_endings_as_state(table: Table, columns: list[str], episodes: Any) -> None:
    """A flag of the ending tells what came after the action, so it is no state.

    It is known by its name, or by being true only on last rows, in episodes of several lengths.
    """
    last = np.diff(episodes, append=-1) != 0
    lengths = np.bincount(episodes)[episodes]
    for name in columns:
        if table.is_text(name) and "steptype" not in checks.plain(name):
            continue
        marks = np.nan_to_num(table.parsed(name))
        if _LIKE_AN_ENDING.fullmatch(checks.plain(name)) and len(np.unique(marks)) <= 3:
            sign = "is named like a flag of endings"
        elif (
            not marks[~last].any()
            and marks.sum() >= _FEWEST_MARKS
            and np.isin(marks, (0, 1)).all()
            and np.ptp(lengths[marks == 1]) > 0
        ):
            sign = "is true only on last rows"
        else:
            continue
        raise ValueError(
            f"column {name!r} {sign}. Name it as `terminated` or `truncated`, or list it in "
            "`ignore`. If it is known before the action, list it in `features` or `categories`"
        )


def next_names(name: str) -> list[str]:
    """What the next state's column may be called."""
    return [f"next_{name}", f"{name}_next"]


def twin(name: str, columns: Any) -> str | None:
    """The column that holds this one's next value."""
    return twins([name], columns)[name]


def twins(names: list[str], columns: Any) -> dict[str, str | None]:
    """The same for several."""
    spelled = {checks.plain(name): name for name in columns} | {name: name for name in columns}

    def find(name: str) -> str | None:
        spellings = [*next_names(name), *map(checks.plain, next_names(name))]
        return next((spelled[x] for x in spellings if x in spelled), None)

    return {name: find(name) for name in names}


def state_columns(others: list[str], chosen: list[str] | None) -> dict[str, str | None]:
    """Each column of the state, with that of the next state if the table has them."""
    pairs = twins(chosen or others, others)
    later = set(pairs.values())
    columns = [name for name in others if name not in later] if chosen is None else chosen
    if not columns:
        raise ValueError("no column is left for the state")
    single = [name for name in columns if not pairs[name]]
    if 0 < len(single) < len(columns):
        raise ValueError(
            f"column {single[0]!r} has no 'next_{single[0]}', as other columns do. Add that, or "
            "list the column in `ignore`; if it tells episodes apart, name it as `episode`, "
            "or as `env` for the copies of a vector environment"
        )
    if chosen is None and (future := [x for x in single if re.search("(?i)^next|next$", x)]):
        warnings.warn(
            f"column {future[0]!r} counts as part of the present state. If it is the next state's, "
            "name it after its feature, as next_x is after x. Otherwise list it in `features`",
            stacklevel=3,
        )
    return {name: pairs[name] for name in columns}

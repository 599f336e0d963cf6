"""Which columns of a table play which part: the action, the reward, the state and so on."""

import re
import warnings
from typing import Any

from jsparserl.common import checks
from jsparserl.offline.columns import Table

# The names under which a column is found without being named.
USUAL = {
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "episode": ("episode", "episodeid"),
    "step": ("step", "timestep"),
    "terminated": ("terminated", "terminal", "terminals", "terminations", "isterminal"),
    "truncated": ("truncated", "timeout", "timeouts", "truncations"),
}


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
        if len(found) == 1:
            roles[role] = found[0]
        elif found or role in ("action", "reward"):
            listed = ", ".join((found or free)[:24])
            raise ValueError(f"name the column of the {role} with `{role}`. There are: {listed}")
    return roles


def is_done(name: str) -> bool:
    """Whether it is the old Gym flag, which marks real endings and time limits alike."""
    return checks.plain(name) in ("done", "dones")


def refuse_done(columns: list[str]) -> None:
    """Asks what a column `done` means."""
    for name in filter(is_done, columns):
        raise ValueError(
            f"column {name!r} may mark real endings or time limits. Name it as `terminated` "
            "if nothing can be earned after it, and otherwise list it in `ignore`"
        )


def next_names(name: str) -> list[str]:
    """What the next state's column may be called."""
    return [f"next_{name}", f"{name}_next"]


def state_columns(others: list[str], chosen: list[str] | None) -> dict[str, str | None]:
    """Each column of the state, with that of the next state if the table has them."""
    spelled = {checks.plain(name): name for name in others} | {name: name for name in others}

    def twin(name: str) -> str | None:
        spellings = [*next_names(name), *map(checks.plain, next_names(name))]
        return next((spelled[x] for x in spellings if x in spelled), None)

    twins = {name: twin(name) for name in chosen or others}
    columns = [name for name in others if name not in twins.values()] if chosen is None else chosen
    if not columns:
        raise ValueError("no column is left for the state")
    single = [name for name in columns if not twins[name]]
    if 0 < len(single) < len(columns):
        raise ValueError(
            f"column {single[0]!r} has no 'next_{single[0]}', as other columns do. Add that, or "
            "list the column in `ignore`; if it tells episodes apart, name it as `episode`"
        )
    if chosen is None and (future := [x for x in single if re.search("(?i)^next|next$", x)]):
        warnings.warn(
            f"column {future[0]!r} counts as part of the present state. If it is the next state's, "
            "name it after its feature, as next_x is after x. Otherwise list it in `features`",
            stacklevel=3,
        )
    return {name: twins[name] for name in columns}

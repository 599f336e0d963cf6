"""Text that stays text when a spreadsheet opens a CSV file."""

import re
from typing import Any

GUARD = r"^'+(?=\s*[=+@-]|[\t\r])"  # what `inert` put in front


def inert(table: Any) -> Any:
    """A DataFrame in which names and cells that would run as formulas start with an apostrophe."""

    def guard(value: Any) -> Any:
        formula = isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value)
        return f"'{value}" if formula else value

    guarded = table.rename(columns=guard)
    for name in guarded.select_dtypes(exclude=["number", "bool"]):
        guarded[name] = guarded[name].map(guard)
    return guarded

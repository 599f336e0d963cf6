"""Naming an MDP after the call that made it."""

from typing import Any

import jax

from jsparserl.common.tables import call_text
from jsparserl.mdp.model import MDP


def named(mdp: MDP, constructor: str, **settings: Any) -> MDP:
    """Settings that are None are left out, and so are keys and traced values, which lack a text."""
    shown = {name: value for name, value in settings.items() if not isinstance(value, jax.Array)}
    return mdp.named(call_text(constructor, shown))

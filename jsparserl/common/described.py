"""An environment's name and sizes, as results, terminals and notebooks show them."""

from typing import Any, Self

import jax

from jsparserl.common.pytree import Node
from jsparserl.common.tables import call_text, html_table


class Described(Node):
    """An MDP or a bandit."""

    # Not fields: as static ones they would make equal shapes compile apart.
    kind, name = "", ""
    constant_as_attribute = True  # an agent that holds one may read it with NumPy

    def named(self, name: str) -> Self:
        """A copy with a name for results and plots."""
        copy = self.replace()
        object.__setattr__(copy, "name", name)
        return copy

    def named_by_call(self, constructor: str, **settings: Any) -> Self:
        """A copy named after a call, without settings that are None, keys or traced values."""
        shown = {name: x for name, x in settings.items() if not isinstance(x, jax.Array)}
        return self.named(call_text(constructor, shown))

    def sizes(self) -> dict[str, Any]:
        """Its sizes by name."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.name}: {', '.join(f'{k} {v}' for k, v in self.sizes().items())}>"

    def _repr_html_(self) -> str:
        return html_table({self.kind: self.name, **self.sizes()})

"""A function, perhaps a user's, as an argument of compiled code."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jsparserl.common.pytree import Node, static

Tree = TypeVar("Tree")


class Function(Node):
    """A callable pytree. The arrays of a `jax.tree_util.Partial` are data, and compile nothing."""

    call: Any
    token: object = static(default=None)  # None for this library's own code

    @classmethod
    def of_user(cls, function: Callable[..., Any]) -> "Function":
        """Wraps any callable."""
        if isinstance(function, Function):
            return function
        if not all(isinstance(x, jax.Array | np.ndarray) for x in jax.tree.leaves(function)):
            return cls(jax.tree_util.Partial(lambda *args: function(*args)), object())
        return cls(function, object())

    def __call__(self, *args: Any) -> Any:
        return self.call(*args)


def has_users_functions(tree: Any) -> bool:
    """Whether a tree holds a `Function` that can change while this library stays the same."""
    return any(_is_users(leaf) for leaf in jax.tree.leaves(tree, is_leaf=_is_users))


def retraced(tree: Tree) -> Tree:
    """A copy whose users' functions JAX will trace again: they may read a global that changed."""
    return jax.tree.map(
        lambda leaf: leaf.replace(token=object()) if _is_users(leaf) else leaf,
        tree,
        is_leaf=_is_users,
    )


def _is_users(leaf: Any) -> bool:
    return isinstance(leaf, Function) and leaf.token is not None

"""A function, perhaps a user's, as an argument of compiled code."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import Literal

from jsparserl.common.pytree import Node, is_traced, static

Tree = TypeVar("Tree")

_JITTED: Any = type(jax.jit(abs))
# Part of the key of JAX's traces. Without it, a branch of `lax.cond` would keep an old global.
_version = jax.make_user_context()


class Function(Node):
    """A callable pytree. The arrays of a `jax.tree_util.Partial` are data, and compile nothing."""

    call: Any
    token: object = static(default=None)  # None for this library's own code

    @classmethod
    def of_user(cls, function: Callable[..., Any]) -> "Function":
        """Wraps any callable."""
        if isinstance(function, Function):
            return function
        if isinstance(function, _JITTED):  # its own cache would keep old constants
            function = function.__wrapped__
        if not all(isinstance(x, jax.Array | np.ndarray) for x in jax.tree.leaves(function)):
            return cls(jax.tree_util.Partial(lambda *args: function(*args)), object())
        return cls(function, object())

    def __call__(self, *args: Any) -> Any:
        if self.token is None:
            return self.call(*args)
        if not is_traced(args):
            return self.call(*jax.tree.map(lambda leaf: leaf, args))  # it may edit a dictionary
        return _with_own_constants(self.call, self.token, *args)


def _with_own_constants(function: Callable[..., Any], token: object, *args: Any) -> Any:
    """`function(*args)`, on copies of the NumPy arrays that it closes over.

    JAX reuses its conversion of such an array for as long as any trace holds it, even after the
    array or the precision has changed. The copies let it go.
    """
    with _version(token):
        closed, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*args)
    constants = [x if isinstance(x, jax.Array) else np.array(x) for x in closed.consts]
    equations = [x.replace(invars=list(map(_own_literal, x.invars))) for x in closed.jaxpr.eqns]
    jaxpr = closed.jaxpr.replace(eqns=equations)
    results = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _own_literal(operand: Any) -> Any:
    """An array with no axes is written into the equation that uses it."""
    if isinstance(operand, Literal) and not getattr(operand.aval, "weak_type", True):
        return Literal(np.array(operand.val), operand.aval)
    return operand


def has_users_functions(tree: Any) -> bool:
    """Whether a tree holds a `Function` that can change while this library stays the same."""
    return any(_is_users(leaf) for leaf in jax.tree.leaves(tree, is_leaf=_is_users))


def retraced(tree: Tree, token: object = None) -> Tree:
    """A copy whose users' functions JAX will trace again: they may read a global that changed.

    A `token` that stands for what they compute now keeps the traces that were made with it.
    """
    return jax.tree.map(
        lambda leaf: leaf.replace(token=token or object()) if _is_users(leaf) else leaf,
        tree,
        is_leaf=_is_users,
    )


def _is_users(leaf: Any) -> bool:
    return isinstance(leaf, Function) and leaf.token is not None

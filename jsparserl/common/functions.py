"""A function, perhaps a user's, as an argument of compiled code."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import user_code
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import Node, enable_x64, static

Tree = TypeVar("Tree")


class Function(Node):
    """A callable pytree. The arrays of a `jax.tree_util.Partial` are data, and compile nothing."""

    call: Any
    in_float32: bool = static(default=False)  # whatever the precision of the code around it

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Function":
        """Wraps any callable."""
        if isinstance(function, Function):
            return function
        if not all(isinstance(x, jax.Array | np.ndarray) for x in jax.tree.leaves(function)):
            return cls(jax.tree_util.Partial(lambda *args: function(*args)))
        return cls(function)

    def __call__(self, *args: Any) -> Any:
        if user_code.current_version() is None and user_code.holds_users_code(self):
            return call_cached(Function._apply, self, *args)
        return self._apply(*args)

    def _apply(self, *args: Any) -> Any:
        if not (self.in_float32 and jnp.result_type(float) == np.float64):
            return self.call(*jax.tree.map(lambda leaf: leaf, args))  # it may edit a dictionary
        with enable_x64(False):
            call, args = jax.tree.map(_narrowed, (self.call, args))
            return jax.jit(lambda call, args: call(*args))(call, args)


def _narrowed(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array | np.ndarray):
        return leaf
    narrow: Any = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
    return leaf if leaf.dtype == narrow else leaf.astype(narrow)


def in_callers_precision(tree: Tree) -> Tree:
    """A copy whose functions keep JAX's present precision, also in a learner that needs float64.

    Those that an earlier caller kept in float32 stay so.
    """
    in_float32 = jnp.result_type(float) == np.float32
    return map_functions(lambda x: x.replace(in_float32=bool(in_float32 or x.in_float32)), tree)


def frozen(function: Function) -> Function:
    """A copy that keeps computing what it does when it is first traced, whatever is edited."""
    traces: list[Any] = []

    def replay(*given: Any) -> Any:
        if not traces:
            with user_code.tracing(object()):
                call = jax.make_jaxpr(lambda call, *args: call(*args), return_shape=True)
                traces.extend(call(*given))
        closed, shapes = traces
        pairs = zip(jax.tree.leaves(given), closed.in_avals, strict=True)
        inputs = [
            x if jax.typeof(x).dtype == y.dtype else jnp.asarray(x, y.dtype) for x, y in pairs
        ]
        results = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *inputs)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return function.replace(call=jax.tree_util.Partial(replay, function.call))


def map_functions(change: Callable[[Function], Function], tree: Tree) -> Tree:
    """A copy with each of its functions changed."""

    def is_function(part: Any) -> bool:
        return isinstance(part, Function)

    return jax.tree.map(lambda x: change(x) if is_function(x) else x, tree, is_leaf=is_function)

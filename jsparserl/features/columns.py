"""A few entries of a feature function, without computing the others.

A sparse fit uses a handful of d features, and values need them for every action in every state.
So the choice of entries is pushed back through the function's jaxpr: cos(ω·x + b)[chosen] becomes
cos(ω[chosen]·x + b[chosen]). At an operation that is not understood, the whole array is computed
and then indexed, which is always right.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from jsparserl.common.pytree import Array

_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp", "select_n"),
    *("pow", "integer_pow", "square", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "logistic"),
    *("sin", "cos", "tanh", "atan", "atan2", "erf", "erf_inv", "floor", "ceil", "round", "copy"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "convert_element_type"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical"),
}
_REDUCTIONS = {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or"}
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_DEEPEST = 250  # operations in a row that are followed, within Python's limit on recursion


@dataclasses.dataclass(eq=False)
class _Value:
    """An array in the function. XLA drops those that nothing reads."""

    whole: Any
    work: int = 0  # the largest array that is computed from the state on the way to it
    depth: int = 0
    equation: Any = None
    operands: Sequence["_Value"] = ()


def chosen_entries(
    function: Callable[..., Array], chosen: Array, state: Any, *rest: Any
) -> tuple[Array, int]:
    """`function(state, *rest)[chosen]`, and the largest array that still has to be computed."""
    closed = jax.make_jaxpr(function)(state, *rest)
    given = [_Value(x, 1) for x in jax.tree.leaves(state)] + list(map(_Value, rest))
    work = [0]

    def whole(value: _Value) -> Any:
        work.append(value.work)
        return value.whole

    @functools.cache
    def part(value: _Value, axis: int, first: int) -> Any:
        """The chosen entries along an axis, whose entry 0 is the function's entry `first`."""
        if jnp.ndim(value.whole) == 0 or value.whole.shape[axis] == 1:
            return whole(value)  # it is the same for every entry
        equation, operands = value.equation, value.operands
        name = equation.primitive.name if equation else None
        if name in _ELEMENTWISE:
            sliced = [part(x, axis, first) for x in operands]
            return equation.primitive.bind(*sliced, **equation.params)
        if name in _REDUCTIONS:
            kept = [i for i in range(operands[0].whole.ndim) if i not in equation.params["axes"]]
            return equation.primitive.bind(part(operands[0], kept[axis], first), **equation.params)
        if name == "broadcast_in_dim":
            (x,), axes = operands, equation.params["broadcast_dimensions"]
            source = part(x, axes.index(axis), first) if axis in axes else whole(x)
            shape = [len(chosen) if i == axis else n for i, n in enumerate(value.whole.shape)]
            return jax.lax.broadcast_in_dim(source, shape, axes)
        if name == "concatenate" and value.whole.ndim == 1:
            entries = jnp.zeros(len(chosen), value.whole.dtype)
            for piece in (x for x in operands if len(x.whole)):
                entries = jnp.where(chosen >= first, part(piece, 0, first), entries)
                first += len(piece.whole)
            return entries
        return jnp.take(whole(value), jnp.maximum(chosen - first, 0), axis, mode="clip")

    (result,) = _follow(closed, given)
    return jnp.broadcast_to(part(result, 0, 0), chosen.shape), max(work)


def _follow(closed: Any, arguments: Sequence[_Value]) -> list[_Value]:
    """Runs a jaxpr, and notes where each array comes from."""
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.constvars, map(_Value, closed.consts), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))
    made = [x for equation in jaxpr.eqns for x in equation.outvars]
    everything = jaxpr.replace(outvars=made)
    arrays = jax.core.eval_jaxpr(everything, closed.consts, *(x.whole for x in arguments))
    computed = dict(zip(made, arrays, strict=True))

    def read(atoms: Sequence[Any]) -> list[_Value]:
        return [_Value(x.val) if isinstance(x, Literal) else values[x] for x in atoms]

    for equation in jaxpr.eqns:
        operands, name = read(equation.invars), equation.primitive.name
        if name in _CALLS:
            results = _follow(equation.params[_CALLS[name]], operands)
        else:
            results = [_derived(computed[x], equation, operands) for x in equation.outvars]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _derived(array: Any, equation: Any, operands: Sequence[_Value]) -> _Value:
    before = max((x.work for x in operands), default=0)
    work, depth = (
        before and max(before, array.size),
        1 + max((x.depth for x in operands), default=0),
    )
    return _Value(array, work, depth, equation if depth < _DEEPEST else None, operands)

"""A function that is traced as a whole and compiled in parts.

The function is ordinary JAX code. Each call of a `@part` in its outermost level becomes a program
of its own, and so does the code between two such calls. An edit then recompiles only the parts
that it changes, and a part that is the same for all seeds runs only once.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
from jax.extend.core import Var

from jsparserl.common.compilation import cache
from jsparserl.common.pytree import Node, is_traced, static

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")

_MARK = "part_"
# Array entries: so little work is not worth optimising, in every batch and once in a job.
_LIGHT, _LIGHT_ONCE = 2e5, 2e7


class _Returned(Node):
    """A part's result, without the arguments that it only hands on: those must not be copied."""

    computed: list[Any]
    sources: tuple[int | None, ...] = static()  # for each leaf, the argument that it is
    structure: Any = static()


def part(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """`jax.jit`, with a mark that makes a `Program` compile the function by itself."""

    def marked(*arguments: Any) -> _Returned:
        places = {id(leaf): place for place, leaf in enumerate(jax.tree.leaves(arguments))}
        leaves, structure = jax.tree.flatten(function(*arguments))  # type: ignore[call-arg]
        sources = tuple(places.get(id(leaf)) for leaf in leaves)
        return _Returned([x for x in leaves if id(x) not in places], sources, structure)

    marked.__name__ = _MARK + function.__name__.lstrip("_")
    jitted = jax.jit(marked)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        returned, given = jitted(*arguments), jax.tree.leaves(arguments)
        computed = iter(returned.computed)
        leaves = [next(computed) if x is None else given[x] for x in returned.sources]
        return jax.tree.unflatten(returned.structure, leaves)

    return call  # type: ignore[return-value]


class _Step(NamedTuple):
    executable: Any
    inputs: list[Any]
    outputs: list[Any]

    def run(self, values: dict[Any, Any]) -> None:
        results = self.executable(*(_read(values, atom) for atom in self.inputs))
        values.update(zip(self.outputs, results, strict=True))


# JAX gives the same jaxpr again for the same function and shapes, so these are keyed by it.
_steps_of: Any = weakref.WeakKeyDictionary()
_executables_of: Any = weakref.WeakKeyDictionary()


class Program:
    """A traced function, compiled in parts for one device.

    With `batched`, it will be called many times with only its last array changed. `effort` is
    for all but the lightest pieces.
    """

    def __init__(
        self, traced: Any, device: Any, batched: bool = False, effort: cache.Effort = "normal"
    ) -> None:
        # A NumPy constant that JAX first met in float64 stays so, also in a float32 trace.
        self._constants = [_narrowed(value) for value in traced.jaxpr.consts]
        self._jaxpr = traced.jaxpr.jaxpr
        self._structure: Any = jax.tree.structure(traced.out_info)
        known = _remembered(_steps_of, self._jaxpr)
        if device not in known:
            known[device] = _compile_steps(self._jaxpr, device, batched, effort)
        self._steps: list[_Step] = known[device]

    def memory(self) -> int:
        """The bytes that a call takes beyond its arguments, as far as XLA tells."""
        return working_memory(step.executable for step in self._steps)

    def bind(self, *shared: Any) -> Callable[..., Any]:
        """A function of the arguments after `shared`. What needs only those runs now, once."""
        values = dict(zip(self._jaxpr.constvars, self._constants, strict=True))
        leaves = jax.tree.leaves(shared)
        values.update(zip(self._jaxpr.invars, leaves, strict=False))
        later = []
        for step in self._steps:
            if all(variable in values for variable in _variables(step.inputs)):
                step.run(values)
            else:
                later.append(step)

        def call(*rest: Any) -> Any:
            variables = self._jaxpr.invars[len(leaves) :]
            own = values | dict(zip(variables, jax.tree.leaves(rest), strict=True))
            for step in later:
                step.run(own)
            return self._structure.unflatten(_read(own, atom) for atom in self._jaxpr.outvars)

        return call


def call_cached(jitted: Any, *arguments: Any) -> Any:
    """`jitted(*arguments)`, through the cache unless a transformation or sharding is at work."""
    placed = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]
    if is_traced(placed) or cache.folder() is None or jax.config.values["jax_disable_jit"]:
        return jitted(*arguments)
    traced, device = jitted.trace(*arguments), jax.device_put(0).device
    if is_traced(traced.jaxpr.consts) or any(leaf.devices() != {device} for leaf in placed):
        return jitted(*arguments)
    return Program(traced, device).bind(*jax.device_put(arguments, device))()


def working_memory(executables: Iterable[Any]) -> int:
    """The bytes that programs take when they run one after another, and keep their results."""
    sizes = [usage for item in executables if (usage := _usage(item)) is not None]
    scratch = max((usage.temp_size_in_bytes for usage in sizes), default=0)
    return scratch + sum(usage.output_size_in_bytes for usage in sizes)


@functools.lru_cache(maxsize=cache.MOST_IN_MEMORY)  # XLA is slow to work it out
def _usage(executable: Any) -> Any:
    return executable.memory_analysis()


def _compile_steps(whole: Any, device: Any, batched: bool, effort: cache.Effort) -> list[_Step]:
    """Lowers each piece here, while other threads compile those before it."""
    varying = set(whole.invars[-1:])
    for equation in whole.eqns:
        if varying.intersection(_variables(equation.invars)):
            varying.update(equation.outvars)
    with ThreadPoolExecutor(cache.cores()) as pool, jax.default_device(device):
        pending = []
        for owner, jaxpr, constants, inputs, outputs in _pieces(whole):
            known = _remembered(_executables_of, owner)
            if device not in known or known[device].exception():
                lowered = _lower(jaxpr, constants)
                once = batched and varying.isdisjoint(_variables(inputs))
                light = _work(jaxpr) <= (_LIGHT_ONCE if once else _LIGHT)
                known[device] = pool.submit(
                    cache.executable, lowered, (device,), "low" if light else effort
                )
            pending.append((known[device], inputs, outputs))
    return [_Step(future.result(), *ends) for future, *ends in reversed(pending)]


def _pieces(whole: Any) -> Iterator[tuple[Any, ...]]:
    """From the last to the first, the pieces whose results are needed.

    Each is the jaxpr that identifies it, the jaxpr to compile, its constants, inputs and outputs.
    """
    needed = set(_variables(whole.outvars))
    groups = [list(x) for _, x in itertools.groupby(whole.eqns, lambda x: _is_part(x) and id(x))]
    for group in reversed(groups):
        outputs = [out for equation in group for out in equation.outvars if out in needed]
        if not outputs and not any(equation.effects for equation in group):
            continue
        if _is_part(group[0]):
            # Without the arguments that it ignores, it is the same program when they change shape.
            closed, outputs = group[0].params["jaxpr"], group[0].outvars
            owner, constants = closed.jaxpr, closed.consts
            used = {*_free_variables(owner.eqns), *_variables(owner.outvars)}
            pairs = zip(owner.invars, group[0].invars, strict=True)
            kept = {inner: outer for inner, outer in pairs if inner in used}
            jaxpr, inputs = owner.replace(invars=list(kept)), list(kept.values())
        else:
            live = _live(group, outputs)
            inputs, constants = _free_variables(live), []
            owner = jaxpr = whole.replace(constvars=[], invars=inputs, outvars=outputs, eqns=live)
        needed.update(_variables(inputs))
        yield owner, jaxpr, constants, inputs, outputs


def _lower(jaxpr: Any, constants: Any) -> Any:
    def piece(*inputs: Any) -> Any:
        return jax.core.eval_jaxpr(jaxpr, constants, *inputs)

    def shape_of(array: Any) -> jax.ShapeDtypeStruct:  # in the precision of `_narrowed`
        dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct(array.shape, dtype, weak_type=array.weak_type)

    return jax.jit(piece).lower(*(shape_of(variable.aval) for variable in jaxpr.invars))


def _work(jaxpr: Any) -> float:
    """Roughly, the array entries that a jaxpr computes; infinite if that depends on the data."""
    total = 0.0
    for equation in jaxpr.eqns:
        inner = [_work(x) for x in _inner_jaxprs(equation)]
        turns = math.inf if equation.primitive.name == "while" else equation.params.get("length", 1)
        total += turns * (1 + sum(inner)) if inner else sum(x.aval.size for x in equation.outvars)
    return total


def _inner_jaxprs(equation: Any) -> list[Any]:
    values = jax.tree.leaves(list(equation.params.values()))
    return [getattr(value, "jaxpr", value) for value in values if hasattr(value, "eqns")]


def _live(equations: list[Any], outputs: list[Any]) -> list[Any]:
    needed, live = set(outputs), []
    for equation in reversed(equations):
        if equation.effects or needed.intersection(equation.outvars):
            live.append(equation)
            needed.update(_variables(equation.invars))
    return live[::-1]


def _free_variables(equations: list[Any]) -> list[Any]:
    made = {out for equation in equations for out in equation.outvars}
    read = (variable for equation in equations for variable in _variables(equation.invars))
    return [variable for variable in dict.fromkeys(read) if variable not in made]


def _remembered(table: Any, jaxpr: Any) -> dict[Any, Any]:
    return {} if cache.folder() is None else table.setdefault(jaxpr, {})


def _narrowed(value: Any) -> Any:
    wide = str(getattr(value, "dtype", "")) == "float64"
    return value.astype(jax.dtypes.canonicalize_dtype(float)) if wide else value


def _is_part(equation: Any) -> bool:
    return equation.primitive.name == "jit" and equation.params["name"].startswith(_MARK)


def _variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def _read(values: dict[Any, Any], atom: Any) -> Any:
    return values[atom] if isinstance(atom, Var) else atom.val

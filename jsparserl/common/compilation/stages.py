"""Programs made of stages that are jitted one by one.

A staged function gets a `stage` as its first argument, and does all its arithmetic in calls such as
`stage(draw, key, policy)`. With `inline` it is ordinary JAX code. A `Program` compiles each call by
itself instead. An edit then recompiles only the stages that it changes, and a stage that gives all
seeds the same result runs only once.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, PartitionSpec

from jsparserl.common import user_code
from jsparserl.common.compilation import cache
from jsparserl.common.pytree import is_traced

Stage = Callable[..., Any]

_LIGHT_ENTRIES = 2**16  # a stage marked light is optimised anyway if its results hold more


def inline(function: Callable[..., Any], *arguments: Any, light: bool = False) -> Any:
    """The stage that only calls its function. `light` says that it is not worth optimising."""
    return function(*arguments)


@dataclasses.dataclass(frozen=True, eq=False)
class _Slot(user_code.Placeholder):
    """An array that passes between stages."""

    form: jax.ShapeDtypeStruct
    per_seed: bool  # whether its first axis is the seeds


class _Step(NamedTuple):
    executable: Future[Any]
    inputs: list[_Slot]
    outputs: list[_Slot]


class Program:
    """`function(stage, *shared, key)`, vmapped over a batch of seeds and spread over the devices.

    `seeds` is an example of the batch's keys, or None for `function(stage, *shared)`. `version` is
    that of the users' code.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        shared: Sequence[Any],
        seeds: np.ndarray | None,
        devices: tuple[Any, ...],
        version: Hashable,
        effort: cache.Effort = "normal",
    ) -> None:
        self._devices, self._version, self._effort = devices, version, effort
        self._steps: list[_Step] = []
        self._settings = cache.settings()
        leaves, structure = jax.tree.flatten(shared)
        self._known = {self._slot(jax.typeof(leaf), False): leaf for leaf in leaves}
        self._seeds = [] if seeds is None else [self._slot(jax.typeof(seeds), True)]
        # Each stage is lowered here, while other threads compile those before it.
        with ThreadPoolExecutor(cache.cores()) as self._pool, jax.default_device(devices[0]):
            arguments = jax.tree.unflatten(structure, list(self._known))
            self._result = jax.tree.flatten(function(self._stage, *arguments, *self._seeds))

    def memory(self) -> int:
        """The bytes that a call takes on each device beyond its arguments, as far as XLA tells."""
        sizes = [size for step in self._steps if (size := _memory(step.executable.result()))]
        return max((x.temp_size_in_bytes for x in sizes), default=0) + sum(
            x.output_size_in_bytes for x in sizes
        )

    def __call__(self, *seeds: np.ndarray) -> Any:
        """Runs a batch. A result that all seeds share is repeated for each, on the host."""
        values = self._known | dict(zip(self._seeds, seeds, strict=True))
        for executable, inputs, outputs in self._steps:
            if not all(slot in values for slot in outputs):
                results = executable.result()(*(values[slot] for slot in inputs))
                values.update(zip(outputs, results, strict=True))
        self._known = {slot: value for slot, value in values.items() if not slot.per_seed}

        def read(leaf: Any) -> Any:
            value = values[leaf] if isinstance(leaf, _Slot) else leaf
            if seeds and not getattr(leaf, "per_seed", False):
                return np.broadcast_to(value, (len(seeds[0]), *np.shape(value)))
            return value

        return jax.tree.unflatten(self._result[1], map(read, self._result[0]))

    def _slot(self, array: Any, per_seed: bool) -> _Slot:
        sharding = placement(self._devices, per_seed) if len(self._devices) > 1 else None
        form = jax.ShapeDtypeStruct(
            array.shape, array.dtype, sharding=sharding, weak_type=array.weak_type
        )
        return _Slot(form, per_seed)

    def _stage(self, function: Callable[..., Any], *arguments: Any, light: bool = False) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        inputs = [leaf for leaf in leaves if isinstance(leaf, _Slot)]
        # Python's own values stay as they are. Their types tell 1 from 1.0.
        forms: Any = tuple(
            (x.form, x.per_seed) if isinstance(x, _Slot) else (x, type(x)) for x in leaves
        )
        is_users = self._version and user_code.holds_users_code((function, arguments))
        version = self._version if is_users else None
        is_reusable = cache.folder() is not None and type(version) is not object
        stage = (_kept_stage if is_reusable else _Jitted)(
            function, structure, forms, self._devices, (version, self._settings)
        )
        with user_code.tracing(version):
            traced = stage.jitted.trace(*(slot.form for slot in inputs))
            if is_traced(traced.jaxpr.consts) or len(traced.jaxpr.in_avals) != len(inputs):
                raise _ClosesOverTracer(
                    "this code reads a value that jit, vmap or grad is tracing, and it runs on the "
                    "host. jsparserl.regret_function gives a run that can be transformed."
                )
            outputs = [self._slot(x, i < stage.own) for i, x in enumerate(traced.jaxpr.out_avals)]
            size = sum(slot.form.size for slot in outputs)
            light = light or (bool(self._seeds) and not stage.own)  # it runs once for all seeds
            effort = "low" if light and size <= _LIGHT_ENTRIES else self._effort
            key = traced.jaxpr, effort  # JAX gives a new one after `jax.clear_caches`
            if outputs and (key not in stage.compiled or _failed(stage.compiled[key])):
                lowered = traced.lower()
                compiling = self._pool.submit(cache.executable, lowered, self._devices, effort)
                stage.compiled = {key: compiling}
        if outputs:
            self._steps.append(_Step(stage.compiled[key], inputs, outputs))
        return stage.result(inputs + outputs)


class _ClosesOverTracer(ValueError):
    """A function reads a value of a transformation that is still at work."""


class _Jitted:
    """A stage as a function from flat inputs to flat outputs, of which the first are per seed."""

    own: int  # how many those are
    result: Callable[[list[_Slot]], Any]  # the stage's result, from its inputs and outputs

    def __init__(self, function: Any, structure: Any, forms: Any, devices: Any, key: Any) -> None:
        self.compiled: dict[Any, Future[Any]] = {}
        is_array = [isinstance(form, jax.ShapeDtypeStruct) for form, _ in forms]
        mapped = [flag for (_, flag), array in zip(forms, is_array, strict=True) if array]

        def one_seed(*inputs: Any) -> tuple[list[Any], list[Any]]:
            given = iter(inputs)
            leaves = [next(given) if a else x for (x, _), a in zip(forms, is_array, strict=True)]
            results, layout = jax.tree.flatten(function(*structure.unflatten(leaves)))
            # What it only hands on is not copied.
            arrays = {id(x): x for x in results if isinstance(x, jax.Array | np.ndarray)}
            new = [x for x in arrays.values() if not any(x is y for y in inputs)]
            varies = _vary_by_seed(new, inputs[mapped.index(True)]) if any(mapped) else set()
            own, common = ([x for x in new if (id(x) in varies) == y] for y in (True, False))
            places = {id(x): place for place, x in enumerate([*inputs, *own, *common])}
            sources = [(places[id(x)], None) if id(x) in arrays else (None, x) for x in results]
            self.own = len(own)
            self.result = lambda slots: jax.tree.unflatten(
                layout, [value if place is None else slots[place] for place, value in sources]
            )
            return own, common

        def stage(*inputs: Any) -> list[Any]:
            batch: Any = one_seed
            if any(mapped):
                batch = jax.vmap(batch, [0 if x else None for x in mapped], (0, None))
            if len(devices) > 1:
                specs: dict[str, Any] = {
                    "in_specs": tuple(placement(devices, x).spec for x in mapped),
                    "out_specs": tuple(placement(devices, x).spec for x in (True, False)),
                }
                batch = jax.shard_map(batch, mesh=_mesh(devices), check_vma=False, **specs)
            own, common = batch(*inputs)
            return own + common

        stage.__name__ = getattr(function, "__name__", "stage")
        self.jitted = jax.jit(stage, keep_unused=True)


_kept_stage = functools.lru_cache(cache.MOST_IN_MEMORY)(_Jitted)


def _vary_by_seed(arrays: list[Any], witness: Any) -> set[int]:
    """The ids of the arrays that the surrounding `vmap` maps over, as it does the `witness`."""
    found: set[int] = set()
    probe = jax.custom_batching.custom_vmap(lambda *_: ())

    @probe.def_vmap
    def note(size: int, mapped: list[bool], *_: Any) -> Any:
        found.update(id(x) for x, flag in zip(arrays, mapped, strict=False) if flag)
        return (), ()

    probe(*arrays, witness)
    return found


def _failed(compiling: Future[Any]) -> bool:
    return compiling.done() and compiling.exception() is not None


def _memory(executable: Any) -> Any:
    if not hasattr(executable, "known_memory"):  # XLA is slow to work it out
        executable.known_memory = executable.memory_analysis()
    return executable.known_memory


def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(list(devices), ("seeds",), axis_types=(AxisType.Auto,))


def placement(devices: tuple[Any, ...], per_seed: bool = False) -> Any:
    """Where an array goes: on every device, or with its seeds divided among them."""
    if len(devices) == 1:
        return devices[0]
    return jax.NamedSharding(_mesh(devices), PartitionSpec(*["seeds"] * per_seed))


def call_cached(function: Any, *arguments: Any, effort: cache.Effort = "normal") -> Any:
    """`jax.jit(function)(*arguments)`, through the cache, and with users' code as it is now."""
    jitted, function = function, getattr(function, "__wrapped__", function)
    version, placed = user_code.version_of(function, arguments), jax.tree.leaves(arguments)
    placed = [leaf for leaf in placed if isinstance(leaf, jax.Array)]
    default = jax.device_put(0)  # a tracer under jit
    is_plain = not is_traced(default, placed) and not jax.config.values["jax_disable_jit"]
    if is_plain and all(leaf.devices() == default.devices() for leaf in placed):
        with contextlib.suppress(_ClosesOverTracer):
            shared, devices = jax.device_put(arguments, default.device), (default.device,)
            return Program(
                lambda stage, *x: stage(function, *x), shared, None, devices, version, effort
            )()
    if version is not None or jitted is function:  # a new function, whose traces JAX lets go
        jitted = jax.jit(lambda *given: function(*given))
    with user_code.tracing(version):
        return jitted(*arguments)


def traced_code(function: Callable[..., Any], *arguments: Any) -> str:
    """What a function computes now, with its constants."""
    with jax.core.eval_context(), user_code.tracing(object()):
        jitted = jax.jit(lambda *given: function(*given), keep_unused=True)
        return jitted.lower(*arguments).as_text()

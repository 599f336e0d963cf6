"""Frozen dataclasses that are JAX pytrees."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from jsparserl.common.jax_version import refuse_faulty_jax

refuse_faulty_jax()  # here, because everything that computes with JAX imports this module

T = TypeVar("T")

# JAX 0.7 has it only under `experimental`.
enable_x64: Any = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]

# Constructors keep NumPy arrays on the host; the same fields hold tracers under jit. What is
# only ever JAX's, as it must be for `.at`, is a `jax.Array`.
Array: TypeAlias = jax.Array | np.ndarray


def static(default: Any = dataclasses.MISSING) -> Any:
    """Marks a field as a compile-time constant."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field)
)
class Node:
    """Every subclass is a frozen dataclass and a pytree."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=cls.__repr__ is object.__repr__)(cls)
        jax.tree_util.register_dataclass(cls)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def is_traced(*trees: Any) -> bool:
    """Whether any leaf has no value yet, so that only its shape can be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """NumPy for concrete values, which keeps float64, and jax.numpy for traced ones."""
    return jnp if is_traced(*trees) else np


def array_module(*arrays: Any) -> Any:
    """NumPy if all the arrays are NumPy's, which compiles nothing, and otherwise jax.numpy."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def float64_devices() -> list[Any]:
    """The local devices that have float64. TPUs lack it, so there it is the CPU."""
    if jax.default_backend() != "tpu":
        return jax.local_devices()
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:
        raise ValueError(
            "this needs float64, which TPUs lack, and JAX has no CPU backend to fall back on. "
            "Set JAX_PLATFORMS=tpu,cpu."
        ) from None


def in_float64(function: Callable[..., T], *args: Any) -> T:
    """Calls `function` on concrete arguments in float64, and returns NumPy."""
    device = float64_devices()[0]
    with jax.core.eval_context(), enable_x64(True), jax.default_device(device):
        return jax.device_get(function(*jax.device_get(args)))


def total_bytes(tree: Any) -> int:
    """The size of a tree's arrays, or of the arrays that its shapes describe."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))
    return sum(int(array.size) * array.dtype.itemsize for array in arrays)


def absolute(array: Array) -> Array:
    """`abs`, whose result mypy cannot work out for two kinds of array."""
    return array.__abs__()


def matmul(left: Array, right: Array) -> jax.Array:
    """A product at full precision: GPUs default to TF32 and TPUs to bfloat16."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def look_up(table: Array, places: Array) -> jax.Array:
    """Entries of a flattened table, without bounds checks."""
    return jnp.ravel(table).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(totals: jax.Array, places: Array, amounts: Array) -> jax.Array:
    """A scatter-add without bounds checks."""
    return totals.at[places].add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)

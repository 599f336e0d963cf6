"""The one kind of pytree, for environments, data, agents and regressors alike."""

import copy
import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from jsparserl.common.tables import call_text
from jsparserl.common.workarounds import refuse_faulty_jax

refuse_faulty_jax()  # here, because everything that computes with JAX imports this module

T = TypeVar("T")

# JAX 0.7 has it only under `experimental`.
enable_x64: Any = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]

# Constructors keep NumPy arrays on the host; the same fields hold tracers under jit. What is
# only ever JAX's, as it must be for `.at`, is a `jax.Array`.
Array: TypeAlias = jax.Array | np.ndarray


class Pytree:
    """An object that its attributes describe in full. Every subclass is a JAX pytree.

    Attributes that are floats, arrays or pytrees of arrays are traced, so that runs which differ
    only in them share a compilation. All other attributes are compile-time constants.
    """

    # A transformation may put anything in an array's place, so its copies note what is traced.
    __slots__ = ("__dict__", "__weakref__", "_traced")

    def __init_subclass__(cls) -> None:
        rebuild = functools.partial(_unflatten, cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, rebuild, _flatten)

    def _split(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its traced attributes, and its constant ones."""
        traced, constants, noted = {}, {}, getattr(self, "_traced", ())
        for name, value in vars(self).items():
            if name in noted or _holds_arrays(value):
                traced[name] = value
            elif isinstance(value, float | np.floating):
                traced[name] = np.asarray(value)
            else:
                constants[name] = _hashable(self, name, value)
        return traced, constants

    def _set(self, **attributes: Any) -> None:
        """Stores checked or resolved parameters, also on a frozen dataclass."""
        vars(self).update(attributes)

    def _with(self, **attributes: Any) -> Self:
        """A copy with these attributes, which are not checked."""
        changed = copy.copy(self)
        changed._set(**attributes)
        return changed

    def _quick(self) -> Self | None:
        """A copy that compiles sooner, and calls unconverged the rare fits that it cannot make."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __repr__(self) -> str:
        def is_default(name: str, value: Any) -> bool:
            return repr(value) == repr(getattr(type(self), name, None))

        given = {name: value for name, value in vars(self).items() if not is_default(name, value)}
        return call_text(type(self).__name__, given)


def _flatten(tree: Pytree) -> tuple[Any, Any]:
    traced, constants = tree._split()
    return traced.values(), (tuple(traced), tuple(constants.items()))


def _flatten_with_keys(tree: Pytree) -> tuple[Any, Any]:
    children, layout = _flatten(tree)
    return list(zip(map(jax.tree_util.GetAttrKey, layout[0]), children, strict=True)), layout


def _unflatten(kind: type[Pytree], layout: Any, children: Any) -> Pytree:
    tree, (traced, constants) = object.__new__(kind), layout
    vars(tree).update(zip(traced, children, strict=True))
    vars(tree).update(constants)
    object.__setattr__(tree, "_traced", traced)
    return tree


def static(default: Any = dataclasses.MISSING) -> Any:
    """Marks a field of a `Node` as a compile-time constant."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field)
)
class Node(Pytree):
    """A `Pytree` that is a frozen dataclass. Its fields are traced, unless they are `static`."""

    _is_static: ClassVar[dict[str, bool]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))  # type: ignore[arg-type]
        cls._is_static = {field.name: "static" in field.metadata for field in fields}

    def _split(self) -> tuple[dict[str, Any], dict[str, Any]]:
        parts: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        for name, is_static in self._is_static.items():
            parts[is_static][name] = getattr(self, name)
        return parts

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _holds_arrays(value: Any) -> bool:
    leaves = jax.tree.leaves(value, is_leaf=lambda part: isinstance(part, Pytree))
    traced = (x for x in leaves if not getattr(x, "constant_as_attribute", False))
    return any(isinstance(leaf, np.ndarray | jax.Array | Pytree) for leaf in traced)


def _hashable(owner: Any, name: str, value: Any) -> Any:
    value = tuple(value) if isinstance(value, list) else value
    try:
        hash(value)
    except TypeError:
        raise ValueError(
            f"{type(owner).__name__}.{name} must be a number, an array or a hashable "
            f"constant, got {reprlib.repr(value)}"
        ) from None
    return value


def has_parameters(value: Any) -> bool:
    """Whether users set its attributes, as they do a regressor's and not a `Node`'s."""
    return isinstance(value, Pytree) and not isinstance(value, Node)


def attributes(owner: Any) -> dict[str, Any]:
    """An agent's parameters by name, with those of its parts, such as its regressor's λ."""
    own = getattr(owner, "__dict__", {})
    parts = (attributes(value) for value in own.values() if has_parameters(value))
    return {name: value for part in parts for name, value in part.items()} | dict(own)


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


def xp_matmul(left: Array, right: Array) -> Any:
    """`matmul` in code that also runs on NumPy arrays, which stay NumPy's."""
    return np.matmul(left, right) if array_module(left, right) is np else matmul(left, right)


def look_up(table: Array, places: Array) -> jax.Array:
    """Entries of a flattened table, without bounds checks."""
    return jnp.ravel(table).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(totals: jax.Array, places: Array, amounts: Array) -> jax.Array:
    """A scatter-add without bounds checks."""
    return totals.at[places].add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)

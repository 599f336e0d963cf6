"""Feature maps: named functions from a state to a vector.

Every map is elementwise arithmetic against tables with one entry for each feature. That is what
lets a run compute only the features that a sparse fit uses.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jsparserl.common import checks
from jsparserl.common.bits import key_bits, threefry
from jsparserl.common.pytree import Array, Node, static

MAX_FEATURES = 10**6


class FeatureMap(Node):
    """A function from one state to its features [p], and a pytree. Use `jax.vmap` for many.

    Attributes:
        names: A name for each feature. It is None if a joined function came without names, since
            its length is then unknown: `names_at` works in either case.
    """

    function: Partial
    of: Partial | None
    names: tuple[str, ...] | None = static()

    def __call__(self, state: Any) -> jax.Array:
        values = self.function(self._part(state))
        if values.ndim != 1 or (self.names is not None and len(self.names) != len(values)):
            wanted = "a number or a vector" if self.names is None else f"the names {self.names}"
            raise ValueError(
                f"a joined function gave the shape {list(values.shape)}, which is not that of "
                f"{wanted}"
            )
        return values

    def names_at(self, state: Any) -> tuple[str, ...]:
        """A name for each feature, given an example of a state."""
        if self.names is not None:
            return self.names
        if self.function.func is _joined:
            parts, part = self.function.args[0], self._part(state)
            return _unique(name for each in parts for name in each.names_at(part))
        called = getattr(self.function.args[0].func, "__name__", "function").strip("<>")
        return tuple(f"{called}[{i}]" for i in range(jax.eval_shape(self.__call__, state).size))

    def _part(self, state: Any) -> Any:
        return state if self.of is None else self.of(state)

    def __repr__(self) -> str:
        if self.names is None:
            return "<FeatureMap>"
        return f"<FeatureMap of {len(self.names):,} features, from {self.names[0]!r}>"


def feature_map(function: Partial, names: Iterable[str] | None, of: Any = None) -> FeatureMap:
    """Checks `of`, which every constructor takes."""
    if of is not None and not callable(of):
        raise ValueError(f"of must be a function, such as lambda state: state.position, got {of!r}")
    return FeatureMap(
        function, None if of is None else _as_pytree(of), None if names is None else tuple(names)
    )


def constant() -> FeatureMap:
    """One feature that is always 1. `state_features=` has an intercept already."""
    return feature_map(Partial(_one), ["constant"])


def _one(state: Any) -> jax.Array:
    return jnp.ones(1)


def irrelevant(count: int, *, seed: int = 0, of: Callable[[Any], Any] | None = None) -> FeatureMap:
    """Independent standard normal features, which say nothing useful about the state.

    They are a hash of the state's bits, so nothing is stored. A continuous state never recurs,
    and gets fresh noise at each visit. A discrete state gets the same numbers every time, and a
    learner can recognise it by them: to prevent that, keep a random number in the state.

    Args:
        count: How many features.
        seed: Maps with different seeds are independent.
        of: A function that picks the part of the state to hash. By default, all of it.

    Returns:
        A map from a state to [count], with the names "noise 0", "noise 1" and so on.
    """
    count = checks.count("count", count, most=MAX_FEATURES)
    noise = Partial(_noise, key_bits(seed), np.arange(count, dtype=np.uint32))
    return feature_map(noise, (f"noise {i}" for i in range(count)), of)


def _noise(seed: Array, columns: Array, state: Any) -> jax.Array:
    bits = jnp.concatenate([_bits(leaf).ravel() for leaf in jax.tree.leaves(state)])
    hashes = threefry(seed, jnp.arange(len(bits), dtype=np.uint32), bits)
    key = [half.sum(dtype=np.uint32) for half in hashes]
    drawn, _ = threefry(key, np.uint32(0), columns)
    centred = ((drawn >> np.uint32(9)).astype(float) + 0.5) / 2**22 - 1
    return math.sqrt(2) * jax.lax.erf_inv(centred)


def _bits(leaf: Any) -> jax.Array:
    """32 bits for each number, which are the same at either precision."""
    leaf = jnp.asarray(leaf)
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    if jnp.issubdtype(leaf.dtype, jnp.floating):
        return jax.lax.bitcast_convert_type(leaf.astype(np.float32), np.uint32)
    return leaf.astype(np.uint32)


def join(
    *parts: Callable[[Any], Any] | tuple[Callable[[Any], Any], str | Sequence[str]],
    of: Callable[[Any], Any] | None = None,
) -> FeatureMap:
    """The features of several maps, one after another.

    A state may be any pytree. A map reads a dictionary's numbers in the order of its sorted keys.

    Args:
        *parts: Feature maps, JAX functions from a state to a number or a vector, or pairs
            (function, names). A function without names lends its own: "speed[0]", "speed[1]".
        of: A function that picks the part of the state that all of them see.

    Returns:
        A map from a state to [the sum of the lengths]. A repeated name gains " #2", " #3", ….
    """
    if not parts:
        raise ValueError("join needs at least one feature map")
    maps = tuple(_as_map(part) for part in parts)
    names = [name for each in maps for name in each.names or ()]
    known = all(each.names for each in maps)
    return feature_map(Partial(_joined, maps), _unique(names) if known else None, of)


def _joined(maps: tuple[FeatureMap, ...], state: Any) -> jax.Array:
    return jnp.concatenate([each(state) for each in maps])


def _as_map(part: Any) -> FeatureMap:
    if isinstance(part, FeatureMap):
        return part
    paired = isinstance(part, tuple) and len(part) == 2
    function, names = part if paired else (part, getattr(part, "names", None))
    if not callable(function) or not isinstance(names, Iterable | None):
        raise ValueError(
            "join takes feature maps, functions and pairs (function, names), each as an argument "
            f"of its own, got {part!r}"
        )
    if names is not None:
        names = (names,) if isinstance(names, str) else tuple(map(str, names))
    return feature_map(Partial(_vector, _as_pytree(function)), names)


def _vector(function: Partial, state: Any) -> jax.Array:
    return jnp.atleast_1d(jnp.asarray(function(state), float))


def _as_pytree(function: Callable[..., Any]) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    taken: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for name in names:
        new = name
        while new in taken:
            uses[name] += 1
            new = f"{name} #{uses[name] + 1}"
        taken[new] = None
    return tuple(taken)

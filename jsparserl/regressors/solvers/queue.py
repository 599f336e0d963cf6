"""A while loop whose vmapped form spends work only on the problems that still need it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jsparserl.common import tuning
from jsparserl.common.pytree import Array

State = TypeVar("State")


def drain(
    pending: Callable[[State], Array],
    step: Callable[[Any, State], State],
    problem: Any,
    state: State,
    weight: int = 1,
) -> State:
    """Runs `state = step(problem, state)` while `pending(state)`.

    A plain vmapped loop makes a whole batch repeat until its slowest member ends. Here each pass
    takes some of those still pending, and fewer of a step that is `weight` times as heavy as usual.
    """
    step = jax.jit(step)  # traced once, however often the batching rule runs

    def plain(problem: Any, state: State) -> State:
        return jax.lax.while_loop(pending, lambda state: step(problem, state), state)

    loop = jax.custom_batching.custom_vmap(plain)

    @loop.def_vmap
    def batched_loop(size: int, batched: Any, problem: Any, state: State) -> tuple[State, Any]:
        axes = jax.tree.map(lambda mapped: 0 if mapped else None, batched[0])
        slots = tuning.for_platform().queue_slots(size, weight)

        def serve(carry: tuple[Array, State]) -> tuple[Array, State]:
            waiting, state = carry
            # Spare slots repeat the first problem, and their answers are dropped.
            wanted, first = jax.lax.top_k(waiting.astype(jnp.float32), slots)
            chosen, slot = jnp.where(wanted > 0, first, first[0]), jnp.cumsum(waiting) - 1

            def take(leaf: Any, mapped: bool = True, places: Array = chosen) -> Array:
                return leaf.at[places].get(mode="promise_in_bounds") if mapped else leaf

            def put_back(whole: Array, part: Array) -> Array:  # a scatter would be a slow loop
                is_served = (waiting & (slot < slots)).reshape(-1, *[1] * (whole.ndim - 1))
                return jnp.where(is_served, take(part, places=jnp.clip(slot, 0, slots - 1)), whole)

            served = jax.vmap(step, (axes, 0))(
                jax.tree.map(take, problem, batched[0]), jax.tree.map(take, state)
            )
            return jax.tree.map(put_back, carry, (jax.vmap(pending)(served), served))

        state = jax.tree.map(
            lambda leaf, mapped: leaf if mapped else jnp.broadcast_to(leaf, (size, *leaf.shape)),
            state,
            batched[1],
        )
        if slots == size:
            state = jax.vmap(plain, (axes, 0))(problem, state)
        else:
            start = (jax.vmap(pending)(state), state)
            _, state = jax.lax.while_loop(lambda carry: carry[0].any(), serve, start)
        return state, jax.tree.map(lambda _: True, state)

    return loop(problem, state)

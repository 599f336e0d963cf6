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
    on a CPU takes a few of those still pending. A step that needs `weight` times the usual memory
    takes so many times fewer, on any device.
    """
    step = jax.jit(step)  # traced once, however often the batching rule runs

    @jax.custom_batching.custom_vmap
    def loop(problem: Any, state: State) -> State:
        return jax.lax.while_loop(pending, lambda state: step(problem, state), state)

    @loop.def_vmap
    def batched_loop(size: int, batched: Any, problem: Any, state: State) -> tuple[State, Any]:
        axes = jax.tree.map(lambda mapped: 0 if mapped else None, batched[0])

        slots = -(-min(size, tuning.for_platform().queue_slots or size) // weight)

        def serve(carry: tuple[Array, State]) -> tuple[Array, State]:
            waiting, state = carry
            wanted, first = jax.lax.top_k(waiting.astype(jnp.float32), slots)
            # Spare slots repeat the first problem, and their answers are dropped.
            chosen = jnp.where(wanted > 0, first, first[0])
            places = jnp.where(wanted > 0, first, size)

            def take(leaf: jax.Array, mapped: bool = True) -> Array:
                return leaf.at[chosen].get(mode="promise_in_bounds") if mapped else leaf

            served = jax.vmap(step, (axes, 0))(
                jax.tree.map(take, problem, batched[0]), jax.tree.map(take, state)
            )
            return jax.tree.map(
                lambda whole, part: whole.at[places].set(part, mode="drop"),
                carry,
                (jax.vmap(pending)(served), served),
            )

        state = jax.tree.map(
            lambda leaf, mapped: leaf if mapped else jnp.broadcast_to(leaf, (size, *leaf.shape)),
            state,
            batched[1],
        )
        start = (jax.vmap(pending)(state), state)
        _, state = jax.lax.while_loop(lambda carry: carry[0].any(), serve, start)
        return state, jax.tree.map(lambda _: True, state)

    return loop(problem, state)

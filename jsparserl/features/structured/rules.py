"""Users' policies for structured actions: reading and checking them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import Array, is_traced, namespace
from jsparserl.features.structured.blocks import Block, Layout


def join(layout: Layout, by_state: Mapping[Any, Any], name: str) -> Array:
    """A whole rule from {state: its rule, or one for each of its parts}; the rest is uniform."""
    given = {}
    for key, entry in by_state.items():
        state = checks.count(f"a state of {name}", key, least=0, most=len(layout.constants) - 1)
        blocks = layout.blocks_of(state)
        entries = [entry] if len(blocks) == 1 else entry
        if not isinstance(entries, Sequence) or len(entries) != len(blocks):
            raise ValueError(
                f"state {state} has {len(blocks)} parts to choose from, so {name}[{state}] must "
                "be a list with a rule, or None, for each"
            )
        for block, rule in zip(blocks, entries, strict=True):
            if rule is not None:
                given[block, state] = _shaped(block, rule, f"{name}[{state}]")
    xp = namespace(list(given.values()))
    return xp.concatenate(
        [
            given[block, state] if (block, state) in given else block.factor.uniform(xp)
            for block in layout.blocks
            for state in block.states
        ]
    )


def _shaped(block: Block, rule: Any, name: str) -> Array:
    rule = real_array(name, rule)
    if rule.shape != block.factor.rule_shape:
        raise ValueError(f"{name} must be {block.factor.rule_text}; got shape {list(rule.shape)}")
    return rule.reshape(-1)


def checked(layout: Layout, policy: Any, horizon: int, name: str) -> Array:
    """A rule, or H of them, as an array. Of a traced one only the shape is checked."""
    policy, size = real_array(name, policy), layout.blocks[-1].rule_end
    if policy.shape not in ((size,), (horizon, size)):
        raise ValueError(
            f"this MDP's actions are structured, so {name} must come from jsparserl.policies, or "
            f"be a dict from states to rules, or a list of H = {horizon} dicts; got an array of "
            f"shape {list(policy.shape)}"
        )
    if is_traced(policy):
        return policy
    policy = np.ascontiguousarray(policy)
    for whole in policy.reshape(-1, size):
        for block in layout.blocks:
            for state, rule in zip(block.states, block.rules(whole), strict=True):
                if not block.factor.is_valid(rule):
                    raise ValueError(f"{name} in state {state} must be {block.factor.rule_text}")
                rule[:] = block.factor.normalised(rule)
    return policy

"""The hard instance's own learner lives in `jsparserl.lower_bound`."""

from jsparserl.lower_bound.gate_search import GateSearch

__all__ = ["GateSearch"]

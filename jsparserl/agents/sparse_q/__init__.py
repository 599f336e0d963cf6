"""`SparseQ`: the learner is in `agent.py`, its data in `memory.py` and its Q in `planning.py`."""

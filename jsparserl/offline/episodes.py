"""What the states themselves show about episodes: which rows join, and which are only resets."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

_MOST_COPIES = 1024  # of a vector environment, whose rows take turns
_SAMPLE = 200


def chained(states: np.ndarray, next_states: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Episode numbers, where a row continues an earlier one if it starts where that one ended."""
    rows, going = len(ended), np.flatnonzero(~ended)

    def takes_turns(copies: int) -> bool:
        some = going[:_SAMPLE][going[:_SAMPLE] < rows - copies]
        return all(meet(next_states, x, states, x + copies).all() for x in (some[:4], some))

    enough = len(going) >= 20
    turns = filter(takes_turns, range(1, min(_MOST_COPIES, rows // 4) * enough + 1))
    copies = next(turns, 1)
    above = going[going < rows - copies]
    meets = meet(next_states, above, states, above + copies)
    # Among few states, independent rows also meet by chance.
    by_chance = meet(next_states, above, states, rows - 1 - above).sum()
    if meets.sum() <= by_chance + 3 * np.sqrt(by_chance) and not meets.all():
        return np.arange(rows)
    starts = np.ones(rows, bool)
    starts[above[meets] + copies] = False
    own_start = pd.Series(np.arange(rows)).where(starts).groupby(np.arange(rows) % copies).ffill()
    return pd.factorize(own_start)[0]


def check_order(log: Any) -> None:
    """An episode's first row is a start, so its rows must be whole and in order."""
    above, below = log.neighbours
    broken = ~meet(log.next_states, above, log.states, below) & ~log.terminated[above]
    if not broken.any():
        return
    # In a whole episode, in any order, some row leads to every state but the start.
    some = np.unique(log.episodes[above[broken]])[:_SAMPLE]
    own = np.isin(log.episodes, some)
    held, led_to = (
        pd.Series(fingerprints(x[rows], log.episodes[rows])).value_counts()
        for x, rows in [(log.states, own), (log.next_states, own & ~log.terminated)]
    )
    gaps = held.sub(led_to, fill_value=0).clip(lower=0).sum() - len(some)
    count = f"{broken.sum():,} transitions do not start where the one above in their episode ended"
    if gaps <= 0.05 * np.sum(broken & own[above]):
        raise ValueError(
            f"{count}, so the rows are out of order. Sort them by time, or name the `step`"
        )
    warnings.warn(
        f"{count}. If rows are missing, first rows may not be starts: give `start` to `evaluate`",
        stacklevel=4,
    )


def resets(log: Any, autoreset: bool | None) -> dict[str, np.ndarray]:
    """The rows that a vector environment's resets made or spoiled, by the reason.

    By default Gymnasium spends a row on each reset: it holds the last state, an action that was
    ignored and a reward of 0, and it leads to the new start. In its other mode, the new start takes
    the place of the last state, which an episode that was cut off needs.
    """
    first, last = log.first_rows, log.last_rows
    if autoreset is False or len(first) < 2 or np.mean(first == last) > 0.5:
        return {}
    finals = fingerprints(log.next_states[last])
    earliest = pd.Series(last).groupby(finals).min()
    follows = earliest.reindex(fingerprints(log.states[first])).to_numpy() < first
    idle = (log.rewards[first] == 0) & ~log.terminated[first]
    is_chain = follows.mean() >= 0.5
    is_no_chance = is_chain and len(np.unique(finals)) > max(10, len(last) / 2)
    # Without the last states, only the first episode of each copy is known to be a real start.
    suspects = follows if is_chain else np.arange(len(first)) > 0
    if not is_chain and not idle.all():
        suspects &= idle & (np.sum(~idle) <= max(1, len(first) / 4))
    elif is_chain and not idle[0] and np.sum(~idle) <= len(first) / 4:
        suspects &= idle
    if autoreset is None and suspects.any() and idle[suspects].all():
        autoreset = _is_autoreset(log, first[suspects], is_chain, is_no_chance)
    marks = np.zeros(len(log.rewards), bool)
    if autoreset:
        marks[first[suspects & idle]] = True
        return {"that a reset took": marks}
    restarts = np.isin(finals, fingerprints(log.states[first]))
    ended = log.terminated[last]
    if is_no_chance and ended.sum() >= 10 and restarts[ended].mean() > 0.8:
        marks[last[restarts & ~ended]] = True
    return {"whose next state is a new start": marks}


def _is_autoreset(log: Any, rows: np.ndarray, is_chain: bool, is_no_chance: bool) -> bool:
    """Whether these first rows, which all pay 0, are resets. Row 0 is a real start."""
    zeros = (np.sum(log.rewards == 0) - len(rows) + 1) / (len(log.rewards) - len(rows) + 2)
    if zeros < 0.01 and zeros ** len(rows) < 1e-4 and log.rewards[0] != 0:
        return True
    now, then = log.states[rows[:_SAMPLE]], log.next_states[rows[:_SAMPLE]]
    scales = np.concatenate([now, then]).std(axis=0) + 1e-30
    before, after = (np.median(np.abs((x - log.states[0]) / scales).sum(1)) for x in (now, then))
    leads_to_starts = after < before / 3 and len(rows) >= 10
    if is_chain and leads_to_starts:
        return True
    # Somewhere the state jumps to a new start: on these rows, or else on the episodes' last ones.
    every = np.arange(0, len(log.rewards), 1 + len(log.rewards) // _SAMPLE)
    here, last, usual = (
        np.median(np.abs((log.next_states[x] - log.states[x]) / scales).sum(axis=1))
        for x in (rows[:_SAMPLE], log.last_rows[:_SAMPLE], every)
    )
    if is_no_chance and max(here, last) > 2 * max(min(here, last), usual):
        return bool(here > last)
    lengths = np.bincount(log.episodes)  # a reset would make the second longer than the first
    if not log.terminated.any() and lengths[0] == lengths[1]:
        return False
    if (leads_to_starts and after == 0) or (is_no_chance and before > after / 3):
        raise ValueError(
            "each episode after the first begins with a row that pays 0 and may only be a reset, "
            "as in Gymnasium's vector environments. Set `autoreset` to True if so, or else to False"
        )
    return False


def meet(these: np.ndarray, rows: np.ndarray, those: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether these[rows] are those[others], up to single precision."""
    equal = np.ones(len(rows), bool)
    for first in range(0, these.shape[1], 64):  # independent rows soon differ
        if equal.any():
            a, b = these[rows, first : first + 64], those[others, first : first + 64]
            equal &= ((a == b) | (a.astype(np.float32) == b.astype(np.float32))).all(axis=1)
    return equal


def fingerprints(states: np.ndarray, episodes: Any = 0) -> np.ndarray:
    """A number for each row, which equal rows of one episode share."""
    mixers = np.random.default_rng(0).integers(2**63, size=states.shape[1], dtype=np.uint64)
    bits = (states.astype(np.float32) + np.float32(0)).view(np.uint32)
    return bits @ (2 * mixers + 1) + np.asarray(episodes).astype(np.uint64)

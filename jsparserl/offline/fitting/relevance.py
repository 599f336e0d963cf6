"""Which columns matter, in a straight line or not, and the basis on them."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np

from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import enable_x64, in_float64
from jsparserl.features.automatic import Basis
from jsparserl.features.selection import select_state
from jsparserl.offline.averages import group_means
from jsparserl.offline.log import Log

SLOTS = 12  # the most columns of a basis

_GROUPS = 8  # the most actions, or pairs of a stage and an action, that are told apart
_SEARCHED_ROWS, _BASIS_ROWS, _SCREENED_CELLS = 8192, 4096, 2**24
_SHORTLIST = 32
_LEVEL = 0.05  # a bound on the chance that a column passes by luck


def state_columns(log: Log, groups: np.ndarray, draws: Any = None, start: Any = None) -> Any:
    """A sufficient state's columns. `groups[n]` stand for the actions, and `draws` resample."""
    draws = np.random.default_rng(0).permutation(log.episodes.max() + 1) if draws is None else draws
    order, episodes = (x[: min(_SEARCHED_ROWS, len(groups))] for x in rows_of(log, draws))
    # Logs of similar sizes share a compilation, which takes far longer than the search.
    rows, width = max(1024, _power_of_two(len(order))), max(16, _power_of_two(len(log.features)))
    width = min(width, 128 * -(-len(log.features) // 128))
    now, then = log.states[order], log.next_states[order]
    centres, groups = now.mean(axis=0, dtype=float), _merged(groups)[order]

    def padded(values: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
        sizes = zip((rows, width), values.shape, strict=False)
        return np.pad(values.astype(dtype), [(0, size - own) for size, own in sizes])

    held = np.full(SLOTS, -1, np.int32)
    if start is not None:
        held[: len(start)] = start
    arguments = (
        padded(now - centres),
        padded(groups, np.int32),
        padded(log.rewards[order] - np.median(log.rewards)),
        padded(then - centres),
        padded(log.terminated[order], bool),
        padded(np.ones(len(order))),
        padded(episodes, np.int32),
    )
    search = _SEARCHES[max(2, _power_of_two(groups.max() + 1))]
    with enable_x64(False):
        columns = np.asarray(call_cached(search, arguments, held))
    return columns[columns >= 0]


def rows_of(log: Log, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of some episodes, one after the other, and each row's place in `draws`."""
    lengths = np.bincount(log.episodes)
    places = np.repeat(np.arange(len(draws)), lengths[draws])
    shifts = np.cumsum(lengths)[draws] - np.cumsum(lengths[draws])
    return np.argsort(log.episodes, kind="stable")[np.arange(len(places)) + shifts[places]], places


def _search(actions: int, arguments: Any, start: Any) -> Any:
    return select_state(*arguments, num_actions=actions, capacity=SLOTS, start=start).columns


_SEARCHES = {actions: jax.jit(partial(_search, actions)) for actions in (2, 4, 8)}


def basis_on(log: Log, columns: np.ndarray, stages: int = 1) -> Basis | None:
    """The automatic basis on the first of these columns. It grows with the rows for each part."""
    if not len(columns := columns[:SLOTS]):
        return None
    rows = np.random.default_rng(0).permutation(len(log.rewards))[:_BASIS_ROWS]
    sample, places = np.zeros((_BASIS_ROWS, SLOTS)), np.full(SLOTS, -1, np.int32)
    sample[: len(rows), : len(columns)] = log.states[np.ix_(rows, columns)]
    places[: len(columns)] = np.arange(len(columns))
    build = _BASES[len(log.rewards) >= 3000 * stages * max(1, len(log.labels) / 8)]
    basis = in_float64(
        call_cached, build, sample, 1.0 * (np.arange(_BASIS_ROWS) < len(rows)), places
    )
    # Centres are logged states, which a fit must not hold. Each moves to a grid as coarse as its
    # bump can bear.
    sharpness = basis.sharpness * (basis.scales > 0)[None]
    steps = 1 / (3 * np.sqrt(2 * sharpness.sum(axis=1, keepdims=True) + 1e-9))
    centres = np.round(basis.centres / steps + 0.01) * steps
    columns = np.append(columns, places[len(columns) :]).astype(np.int32)
    return basis.replace(columns=columns, centres=centres)


_BASES = [jax.jit(partial(Basis.of, size=size)) for size in (64, 128)]


def predictors(
    states: np.ndarray, outcomes: np.ndarray, held: Any = (), most: int = SLOTS, rows: Any = None
) -> Any:
    """The columns besides `held` whose cubics predict one of `outcomes[n, T]`, the best first.

    It compiles nothing, and needs outcomes that are not correlated from row to row: residuals, or
    choices. `rows` may be a resample.
    """
    rows = (np.arange(len(states)) if rows is None else rows)[:: -(-states.size // _SCREENED_CELLS)]
    states, outcomes = states[rows], outcomes[rows] - outcomes[rows].mean(axis=0)
    outcomes = (outcomes / np.maximum(np.abs(outcomes).max(axis=0), 1e-100)).astype(np.float32)
    bar = 2 * math.log(3 * states.shape[1] * outcomes.shape[1] / _LEVEL)
    blocks = range(0, states.shape[1], _SHORTLIST)
    scores = np.concatenate(
        [_scores(_cubics(states[:, x : x + _SHORTLIST]), outcomes) for x in blocks]
    )
    scores[np.asarray(held, int)] = 0
    listed = np.argsort(-scores)[: min(_SHORTLIST, np.sum(scores > bar))]
    curves = _cubics(states[:, listed])
    found: list[Any] = []
    while len(found) < min(most, len(listed)) and (scores := _scores(curves, outcomes)).max() > bar:
        found.append(scores.argmax())
        for curve in curves[:, found[-1]]:  # what it explains is taken from all the rest
            if (size := np.linalg.norm(curve)) > 1e-2 * math.sqrt(len(curve)):
                unit = curve / size
                outcomes -= np.outer(unit, unit @ outcomes)
                curves -= (curves @ unit)[..., None] * unit
    return listed[found]


def joined(*lists: np.ndarray) -> np.ndarray:
    """Lists of columns as one, in their order."""
    return np.array(list(dict.fromkeys(np.concatenate(lists).tolist())), int)


def by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Outcomes for `predictors`: the values, and those in each of the largest groups alone."""
    groups = _merged(groups)

    # A strong effect has long tails of its own, which would count as noise against it.
    centred = values - group_means(values, groups)
    centred /= np.hypot(1, centred / (2 * group_means(np.abs(centred), groups) + 1e-300))
    centred -= group_means(centred, groups)
    member = groups[:, None] == np.arange(groups.max() + 1)[None]
    return np.column_stack([centred, centred[:, None] * member])


def _cubics(columns: np.ndarray) -> np.ndarray:
    """[3, k, n]: each column and two bounded powers of it, with mean 0 and size 1 or 0."""

    def standardised(series: np.ndarray) -> np.ndarray:
        series = series - series.mean(axis=-1, keepdims=True)
        sizes = np.sqrt(np.mean(series * series, axis=-1, keepdims=True))
        return series / np.where(sizes > 0, sizes, 1)

    plain = standardised((columns - columns[:1]).T.astype(float)).astype(np.float32, order="C")
    bounded = plain / np.sqrt(1 + plain * plain / 9)
    squares = bounded * bounded
    return np.stack([plain, *(standardised(x - x[:, :1]) for x in (squares, squares * bounded))])


def _scores(curves: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Each column's best χ², [k]. Two series with spikes need the second of the two variances."""
    series = curves.reshape(-1, curves.shape[-1])
    squares = series * series
    sizes = squares.mean(axis=1, keepdims=True)
    variances = np.maximum(sizes * np.sum(outcomes**2, axis=0), squares @ outcomes**2)
    scores = (series @ outcomes) ** 2 / (variances + 1e-9) * (sizes > 1e-4)
    return scores.reshape(3, -1, outcomes.shape[1]).max(axis=(0, 2))


def _merged(groups: np.ndarray) -> np.ndarray:
    """Numbered by their size, with the small ones as one."""
    ranks = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))
    return np.minimum(ranks, _GROUPS - 1)[groups]


def _power_of_two(count: Any) -> int:
    return 1 << (int(count) - 1).bit_length()

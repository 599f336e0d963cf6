"""How a fit knows the episodes that it learned from, without holding them."""

import hashlib
import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jsparserl.offline.log import Log
from jsparserl.offline.states import realign

_SPARE_BITS = 7  # one new episode in 128 matches by chance, so no print can be turned back
_COLUMNS = 16
_MOST_REPEATED = 0.1


class Seen(NamedTuple):
    """A few bits of a hash of each episode. Episodes that are plain enough to repeat have none."""

    columns: np.ndarray  # the features that are hashed, with the actions and the rewards
    prints: np.ndarray
    modulus: np.ndarray  # which the hashes were reduced by
    chance: np.ndarray  # that a new episode matches
    digest: np.ndarray  # [32]: of all the episodes together, in any order

    @classmethod
    def of(cls, log: Log, needed: np.ndarray) -> Self:
        """From the features that a fit needs if they tell episodes apart, or else from more."""
        for places in needed, [*needed, *range(min(_COLUMNS, len(log.features)))]:
            names = {log.features[place].column for place in places}
            columns = np.flatnonzero([feature.column in names for feature in log.features])
            hashes = _hashes(log, log.states[:, columns])
            if (repeated := pd.Series(hashes).duplicated(keep=False).mean()) == 0:
                break
        modulus = np.uint64(len(hashes) << _SPARE_BITS)
        prints = np.unique(hashes % modulus) if repeated < _MOST_REPEATED else hashes[:0]
        chance = np.asarray(repeated + 2.0**-_SPARE_BITS)
        return cls(columns, prints, np.asarray(modulus), chance, _digest(hashes))

    def episodes(self, log: Log, features: Any) -> np.ndarray:
        """Marks the log's episodes that the fit saw. If it cannot tell which, it marks them all."""
        try:
            hashes = _hashes(log, realign(log.states, log.features, features, self.columns))
        except ValueError:  # a log with other columns is another log
            return np.zeros(len(log.first_rows), bool)
        if (_digest(hashes) == self.digest).all():
            return np.ones(len(hashes), bool)
        marks, expected = np.isin(hashes % self.modulus, self.prints), self.chance * len(hashes)
        if marks.sum() <= expected + 5 * math.sqrt(expected) + 2:
            return np.zeros_like(marks)
        return marks | (self.chance > 0.02)


def _hashes(log: Log, states: np.ndarray) -> np.ndarray:
    """[episodes]. Single precision survives a file."""
    numbers = np.column_stack([states, log.rewards, log.steps]).astype(np.float32) + np.float32(0)
    labels = pd.util.hash_array(log.labels.astype(str).astype(object))[log.actions]
    rows = pd.util.hash_pandas_object(pd.DataFrame(numbers).assign(action=labels), index=False)
    hashes = np.zeros(len(log.first_rows), np.uint64)
    np.add.at(hashes, log.episodes, pd.util.hash_array(rows.to_numpy()))
    return hashes


def _digest(hashes: np.ndarray) -> np.ndarray:
    return np.frombuffer(hashlib.sha256(np.sort(hashes).astype("<u8").tobytes()).digest(), np.uint8)

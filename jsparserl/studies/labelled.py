"""A file of labelled rows as a bandit, for the command line and for study files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jsparserl.common import checks
from jsparserl.core.bandit.model import Bandit
from jsparserl.envs.bandit_data import from_labels
from jsparserl.offline.columns import Feature, listed
from jsparserl.offline.reading.sources import read_table


def load_labelled(
    path: Path,
    label: str = "label",
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    decimal: str | None = None,
) -> Bandit:
    """`from_labels` on a CSV or Parquet file. The last three arguments are `offline.load`'s."""
    with checks.about(path):
        table = read_table(path, [str(label)], [str(label), *listed(categories)], decimal)
        with checks.about(
            "it is read as labelled rows, so name the column of classes as `label` (an MDP needs "
            "an .npz or a .mat file)"
        ):
            label = table.find(str(label))
        skipped, grouped = [label, *table.find_all(ignore)], table.find_all(categories)
        features = []
        for name in table.frame.columns.drop(skipped):
            is_text = name in grouped or table.is_text(name)
            kinds = sorted(set(table.categories(name))) if is_text else [""]
            features += [Feature(name, str(kind)) for kind in kinds]
        rows = table.matrix(features, np.arange(len(table.frame)))
        return from_labels(rows, table.labels(label)).named(path.name)

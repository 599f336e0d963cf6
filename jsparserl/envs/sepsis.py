"""ICU-Sepsis: an MDP that was estimated from intensive-care records."""

from importlib import util
from pathlib import Path
from typing import Any

import numpy as np

from jsparserl.core.environment import Known
from jsparserl.core.model import MDP
from jsparserl.envs.arrays import checked_horizon, from_arrays
from jsparserl.features.per_action import PerAction, PerActionTable

_DIED, _SURVIVED = 713, 714
# The package's columns have no names. They are those of Komorowski et al. (2018), in their order.
_NAMES = """
    gender mechvent max_dose_vaso re_admission age Weight_kg GCS HR SysBP MeanBP DiaBP RR Temp_C
    FiO2_1 Potassium Sodium Chloride Glucose Magnesium Calcium Hb WBC_count Platelets_count PTT PT
    Arterial_pH paO2 paCO2 Arterial_BE HCO3 Arterial_lactate SOFA SIRS Shock_Index PaO2_FiO2
    cumulated_balance SpO2 BUN Creatinine SGOT SGPT Total_bili INR input_total input_4hourly
    output_total output_4hourly
"""


def icu_sepsis(horizon: int = 50) -> MDP:
    """The ICU-Sepsis MDP, with 716 states and 25 doses of fluids and vasopressors.

    It is a benchmark for algorithms, and no basis for treating anyone. Choudhary, Gupta and Thomas
    (2024) estimated it from the MIMIC-III records. The data are read from their package
    `icu-sepsis` (MIT licence), which the extra `sepsis` installs.

    State 713 is death and 714 survival, which pays 1. Both lead to 715, which is never left.
    Each action has its own weights on the state's 47 features and an intercept, so d = 25·48. In
    the last three states φ is 0. The dynamics are not linear in φ.

    Args:
        horizon: the number of actions in an episode, each of which stands for four hours.

    Returns:
        An MDP whose `exploratory` policy [S, A] is the clinicians'. Its `state_features` [S, 47]
        are standardised, and `feature_names` names them after Komorowski et al. (2018), whose
        features they are.
    """
    horizon = checked_horizon(horizon)
    package = util.find_spec("icu_sepsis")  # importing it would import the obsolete `gym`
    if package is None or package.origin is None:
        raise ImportError(
            'this needs icu-sepsis. In the jsparserl folder, run: pip install ".[sepsis]"'
        )
    with np.load(Path(package.origin).parent / "envs" / "assets" / "dynamics.npz") as data:
        table, centres = data["tx_mat"], data["state_cluster_centers"]
        initial, clinicians = data["d_0"], data["expert_policy"]

    most = np.count_nonzero(table, axis=-1).max()
    successors = np.argsort(table == 0, axis=-1, kind="stable")[..., :most].astype(np.int32)
    table = np.take_along_axis(table, successors, axis=-1)
    mdp = from_arrays(
        table,
        successors == _SURVIVED,
        horizon,
        initial=initial,
        exploratory=clinicians,
        successors=successors,
    )

    states, actions = np.column_stack([centres, np.arange(len(centres)) < _DIED]), mdp.num_actions
    scales = np.tile(np.sqrt(np.mean(states**2, axis=0) / actions), actions)
    design: Any = PerAction(states, scales, actions)
    features = PerActionTable(
        rewards=mdp.rewards,
        available=mdp.available,
        matrix=design,
        means=np.tile(states.mean(axis=0) / actions, actions),
        indicators=False,
        constant=np.zeros(design.dim),
        names=tuple(_NAMES.split()),
    )
    return mdp.replace(known=Known(features, horizon)).named_by_call("icu_sepsis", horizon=horizon)

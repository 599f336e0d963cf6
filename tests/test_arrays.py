"""Every function's arrays pass through `real_array`, which takes them as people hold them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jsparserl as jsr
from jsparserl.common.arrays import real_array

TABLE = np.array([[1.0, 0, 2], [0, 1, 3]])
FRAME = pd.DataFrame({"a": [True, False], "b": [False, True], "c": [2.0, 3.0]})
HIDDEN = np.ma.masked_equal(TABLE, 3)


@pytest.mark.parametrize(
    "held",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype({"a": "Sparse[bool]", "c": "category"}),
        pd.get_dummies(pd.DataFrame({"kind": ["x", "y"]})).assign(c=[2, 3]),
        [pd.Series(row, dtype="Int64") for row in TABLE],
        sparse.csr_matrix(TABLE),
        sparse.dok_array(TABLE),
        sparse.csc_matrix(TABLE).todense(),
        np.ma.masked_equal(TABLE, 7),
    ],
)
def test_containers_give_their_numbers(held):
    array = real_array("X", held)
    assert type(array) is np.ndarray
    np.testing.assert_array_equal(array, TABLE, strict=True)


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (HIDDEN, r"X\[1, 2\] is NaN or masked"),
        (HIDDEN.astype(int), r"X\[1, 2\] is NaN or masked"),
        ([list(HIDDEN)], r"X\[0, 1, 2\] is NaN or masked"),
        (FRAME.assign(b=pd.array([True, None])), r"X\[1, 1\] is NaN"),
        (pd.Series([1, None], dtype="Int64"), r"X\[1\] is NaN"),
        (FRAME.assign(dose=["1", "2"]), "column 'dose' must hold real numbers"),
        (FRAME.assign(day=pd.to_datetime([1, 2])), "column 'day' must hold real numbers"),
        (FRAME[[]], "empty"),
        (sparse.coo_array((10**7, 10**7)), "X, with its zeros, would need about"),
        ([[1, 2], [3]], "rows of different lengths"),
    ],
)
def test_what_is_not_a_number_is_refused_with_its_place(held, message):
    with pytest.raises(ValueError, match=message):
        real_array("X", held)


def test_a_hidden_value_never_becomes_a_reward():
    moves = np.full((2, 3, 2), 0.5)
    with pytest.raises(ValueError, match=r"rewards\[1, 2\] is NaN or masked"):
        jsr.envs.from_arrays(moves, HIDDEN, 1)
    mdp = jsr.envs.from_arrays(moves, HIDDEN, 1, initial=[0, 1], available=~HIDDEN.mask)
    assert mdp.rewards.max() == 2


def test_a_masked_answer_of_a_policy_is_refused():
    answer = np.ma.array([0.5, 0.5], mask=[False, True])
    with pytest.raises(ValueError, match="masked"):
        jsr.interop.policy_table(jsr.envs.chain(), lambda state: answer)


def test_statistics_do_not_count_hidden_samples():
    with pytest.raises(ValueError, match=r"samples\[1, 2\] is NaN or masked"):
        jsr.statistics.interval(HIDDEN)

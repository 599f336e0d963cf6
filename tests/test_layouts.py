"""Tables as other tools hold them give the MDP of the plain [S, A, S] arrays."""

import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from scipy import io, sparse

from jsparserl.core.planning import exact_optimum
from jsparserl.envs import from_arrays, load, save


def tables(states=5, actions=3):
    rng = np.random.default_rng(0)
    weights = rng.random((states, actions, states))
    weights *= (weights == weights.max(axis=-1, keepdims=True)) | (rng.random(weights.shape) < 0.3)
    return weights / weights.sum(axis=-1, keepdims=True), rng.normal(size=weights.shape)


def per_action(table, kind=sparse.csr_matrix):
    return [kind(matrix) for matrix in table.transpose(1, 0, 2)]


def cells(matrices):
    held = np.empty(len(matrices), object)
    for action, matrix in enumerate(matrices):
        held[action] = matrix
    return held


P, R = tables()
MEANS = (P * R).sum(axis=-1)
FORMS = {
    "plain": lambda x: x,
    "actions first": lambda x: x.transpose(1, 0, 2),
    "actions last": lambda x: x.transpose(0, 2, 1),
    "dense list": lambda x: per_action(x, np.array),
    "sparse list": per_action,
    "sparse objects": lambda x: cells(per_action(x, sparse.lil_array)),
    "mixed list": lambda x: [x[:, 0], *per_action(x, sparse.dok_matrix)[1:]],
    "sparse array": sparse.coo_array,
    "sparse, actions first": lambda x: sparse.coo_array(x.transpose(1, 0, 2)),
}


def assert_holds(mdp, transitions, means):
    np.testing.assert_allclose(mdp.transitions, transitions, atol=1e-15)
    np.testing.assert_allclose(mdp.rewards, means, atol=1e-14)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_transitions_with_every_form_of_rewards(form):
    for rewards in (MEANS, sparse.csr_array(MEANS), *(each(R) for each in FORMS.values())):
        assert_holds(from_arrays(form(P), rewards, 3), P, MEANS)


def test_a_sparse_list_is_by_action_also_with_as_many_states():
    moves, earned = tables(3, 3)
    mdp = from_arrays(per_action(moves), per_action(earned), 3)
    assert_holds(mdp, moves, (moves * earned).sum(axis=-1))
    with pytest.raises(ValueError, match="could be"):
        from_arrays(per_action(moves), earned, 3)


def test_one_sparse_matrix_says_how_its_rows_are_read():
    with pytest.warns(UserWarning, match="in row x·3 \\+ a"):
        mdp = from_arrays(*(sparse.csr_array(x.reshape(15, 5)) for x in (P, R)), 3)
    assert_holds(mdp, P, MEANS)


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        ([*per_action(P), sparse.eye(4)], MEANS, r"transitions\[3\] has shape \[4, 4\]"),
        (sparse.csr_array(P[:, :, 0]), MEANS, "must have shape"),
        (per_action(P / 2), MEANS, r"transitions\[0, 0\] must sum to 1"),
        (per_action(P * 0), MEANS, "only zeros"),
        (per_action(P * 1j), MEANS, "real numbers"),
        (per_action(P), per_action(R)[:2], "rewards must fit"),
        (per_action(P), MEANS.T, "rewards must have shape"),
        (P, np.where(np.arange(5)[:, None] == 2, -np.inf, MEANS), "leave state 2 no action"),
        (P, np.where(R.max() == R, -np.inf, R), "is infinite"),
    ],
)
def test_refusals(transitions, rewards, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(transitions, rewards, 3)


def test_a_large_sparse_mdp_never_becomes_dense(tmp_path):
    states = 20_000
    stay = sparse.eye_array(states)
    onward = sparse.eye_array(states, k=1) + sparse.eye_array(states, k=1 - states)
    tracemalloc.start()
    mdp = from_arrays([stay, (stay + onward) / 2], [0 * stay, 3 * onward], 10)
    save(tmp_path / "large.npz", mdp)
    value = exact_optimum(load(tmp_path / "large.npz")).value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(10 * 3 / 2)
    assert peak < states**2 / 4  # a thirty-second of one dense matrix


@pytest.mark.parametrize("form", [FORMS["plain"], per_action])
def test_a_reward_of_minus_infinity_makes_an_action_unavailable(form):
    available = MEANS.max(axis=1, keepdims=True) > MEANS
    expected = from_arrays(P, MEANS, 4, available=available)
    empty, lacking = P * available[..., None], ~available[..., None]
    for moves, rewards in [
        (empty, np.where(available, MEANS, -np.inf)),
        (P, np.where(lacking, -np.inf, R)),
        (P, form(np.where(lacking & (P > 0), -np.inf, R))),
    ]:
        mdp = from_arrays(form(moves), rewards, 4)
        np.testing.assert_array_equal(mdp.available, available)
        assert_holds(mdp, expected.transitions, expected.rewards)


def test_the_stored_features_are_a_copy_that_cannot_change():
    features = np.random.default_rng(0).normal(size=(100, 3, 7))
    mdp, before = from_arrays(tables(100)[0], np.ones(100), 2, features), features.copy()
    features[:] = 0
    np.testing.assert_array_equal(mdp.features, before)
    with pytest.raises(ValueError, match="read-only"):
        mdp.features[0] = 0


@pytest.mark.parametrize(
    ("transitions", "rewards", "means"),
    [
        (P, MEANS, MEANS),
        (P.transpose(0, 2, 1), R.transpose(0, 2, 1), MEANS),
        (cells(per_action(P)), cells(per_action(R, np.array)), MEANS),
        (cells(per_action(P)), sparse.csc_array(MEANS), MEANS),
        (P, MEANS[:, 0], MEANS[:, [0, 0, 0]]),
        (P, MEANS[:, :1], MEANS[:, [0, 0, 0]]),
    ],
)
def test_matlab_files(tmp_path, transitions, rewards, means):
    io.savemat(tmp_path / "mine.mat", {"P": transitions, "R": rewards, "H": 4.0, "mu0": P[0, 0]})
    mdp = load(tmp_path / "mine.mat")
    assert_holds(mdp, P, means)
    np.testing.assert_allclose(mdp.initial, P[0, 0])
    assert mdp.horizon == 4


def test_a_matlab_file_with_one_state(tmp_path):
    io.savemat(tmp_path / "mine.mat", {"P": np.ones((1, 3, 1)), "R": [[1, 2, 3]]})
    assert load(tmp_path / "mine.mat", 2).rewards.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.98])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_truncated_matlab_file(tmp_path, kept, compressed):
    io.savemat(path := tmp_path / "mine.mat", {"P": P, "R": R}, do_compression=compressed)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        load(path, 3)


def write_hdf5(path, header=b""):
    with h5py.File(path, "w", userblock_size=512 * bool(header)) as file:
        file["P"] = P
    path.write_bytes(header + path.read_bytes()[len(header) :])


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("P.npy", lambda path: np.save(path, P), "one array from numpy.save"),
        ("P.npz", lambda path: sparse.save_npz(path, per_action(P)[0]), "one sparse matrix"),
        ("P.csv", lambda path: np.savetxt(path, MEANS, delimiter=","), r"a \.csv file"),
        ("P.pkl", lambda path: path.write_bytes(pickle.dumps(P)), "a pickle"),
        ("P.h5", write_hdf5, "an HDF5"),
        ("P.mat", lambda path: write_hdf5(path, b"MATLAB 7.3 MAT-file"), "a MATLAB file of"),
        ("P.xlsx", write_zip, r"a \.xlsx zip archive"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, name, write, kind):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: it is {kind}"):
        load(tmp_path / name, 3)

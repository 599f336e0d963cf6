"""The random sparse family, users' files and Gymnasium's tables."""

import pickle
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.core.planning import exact_optimum
from tests.small_mdps import fits_distribution

P = np.array([[[1, 0, 0], [0.25, 0.75, 0]], [[0, 0, 1], [0.5, 0.25, 0.25]], [[0, 0, 1], [1, 0, 0]]])
CLEAN = {
    "transitions": P,
    "rewards": np.array([[0.0, 1], [1, 0], [0, 1]]),
    "horizon": 3,
    "features": np.arange(12.0).reshape(3, 2, 2),
}


def load(tmp_path, arrays, write=np.savez, **options):
    write(tmp_path / "mine.npz", **{key: x for key, x in arrays.items() if x is not None})
    return jsr.envs.load(tmp_path / "mine.npz", **options)


def assert_same(left, right, atol=0.0):
    assert jax.tree.structure(left) == jax.tree.structure(right)
    for one, other in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=atol)


def changed(array, place, value):
    array = np.array(array, float)
    array[place] = value
    return array


@pytest.mark.parametrize(
    "change",
    [
        {"rewards": CLEAN["rewards"].astype(bool), "features": CLEAN["features"].astype("i2")},
        {"transitions": P.astype("f4")},
        {"transitions": P * (1 + 3e-5)},
        {"transitions": np.asfortranarray(P.astype(">f8"))},
        {"transitions": P.transpose(1, 0, 2)},
        {"horizon": np.array([3.0])},
        {"initial": np.array([True, False, False])},
    ],
)
def test_files_as_people_save_them(tmp_path, change):
    assert_same(load(tmp_path, CLEAN | change), jsr.envs.from_arrays(**CLEAN), atol=1e-15)


@pytest.mark.parametrize(
    "names",
    [("P", "R", "H", "phi"), ("p", "r", "h", "Phi"), ("Transitions", "REWARDS", "H", "PHI")],
)
def test_key_spellings_and_compression(tmp_path, names):
    arrays = dict(zip(names, CLEAN.values(), strict=True))
    assert_same(load(tmp_path, arrays, np.savez_compressed), jsr.envs.from_arrays(**CLEAN))


def test_the_horizon_can_be_given_apart(tmp_path):
    assert load(tmp_path, CLEAN | {"horizon": None}, horizon=7).horizon == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": changed(P, (1, 0, 2), np.nan)}, r"transitions\[1, 0, 2\] is NaN"),
        ({"rewards": changed(CLEAN["rewards"], (2, 1), np.inf)}, r"rewards\[2, 1\] is infinite"),
        ({"transitions": changed(P, (0, 1), [-0.5, 1.5, 0])}, r"\[0, 1, 0\] is a negative"),
        ({"transitions": changed(P, (2, 1, 0), 0.9)}, r"transitions\[2, 1\] must sum to 1.*0\.9"),
        ({"transitions": np.ones((3, 2, 1))}, r"must have shape \[S, A, S\]"),
        ({"rewards": np.zeros((2, 3))}, "rewards must have shape"),
        ({"features": np.zeros((3, 3, 2))}, "features must have shape"),
        ({"initial": np.ones(3)}, "initial must sum to 1"),
        ({"rewards": None}, "rewards is missing"),
        ({"horizon": None}, "'horizon'.*missing"),
        ({"horizon": -2}, "horizon must be at least 1"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"intial": np.ones(3) / 3}, "Did you mean 'initial'"),
        ({"P": P}, "both mean transitions"),
        ({"rewards": np.array(["a", "b", "c"])}, "real numbers"),
        ({"psi": np.ones((2, 3))}, "features @ psi"),
        ({"transitions": None, "psi": np.ones((2, 3)), "successors": P}, "needs transitions"),
        ({"format_version": 99}, "newer"),
    ],
)
def test_bad_files_name_the_cause_and_the_place(tmp_path, change, message):
    with pytest.raises(ValueError, match=rf"mine\.npz: .*{message}"):
        load(tmp_path, CLEAN | change)


class Marker:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def test_pickles_are_never_loaded(tmp_path):
    marker = Marker(tmp_path / "unpickled")
    with pytest.raises(ValueError, match="'rewards' holds pickled objects"):
        load(tmp_path, CLEAN | {"rewards": np.array([marker], object)})
    (tmp_path / "mine.npz").write_bytes(pickle.dumps(marker))
    with pytest.raises(ValueError, match=r"not an \.npz"):
        jsr.envs.load(tmp_path / "mine.npz")
    assert not marker.path.exists()


@pytest.mark.parametrize("kept", [0, 0.5, 0.98])
def test_a_truncated_file(tmp_path, kept):
    load(tmp_path, CLEAN)
    content = (tmp_path / "mine.npz").read_bytes()
    (tmp_path / "mine.npz").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ValueError, match="truncated"):
        jsr.envs.load(tmp_path / "mine.npz")


@pytest.mark.parametrize(
    "make",
    [
        lambda: jsr.envs.random_sparse(4, 3, 8, 3),
        lambda: jsr.envs.from_gymnasium("CliffWalkingSlippery-v1", 5),
        lambda: jsr.envs.from_arrays(**CLEAN, available=[[1, 1], [1, 0], [0, 1]]),
        lambda: jsr.envs.from_arrays(np.eye(4)[:, None], np.arange(16).reshape(4, 1, 4), 2),
    ],
)
def test_saving_and_loading_changes_nothing(tmp_path, make):
    jsr.envs.save(tmp_path / "saved.npz", make())
    assert_same(jsr.envs.load(tmp_path / "saved.npz"), make())


def test_the_first_file_format_still_opens():
    mdp = jsr.envs.load(Path(__file__).parent / "fixtures" / "mdp_v1.npz")
    assert_same(mdp, jsr.envs.from_arrays(**CLEAN))


def test_random_sparse_is_the_documented_family():
    mdp = jsr.envs.random_sparse(6, 40, 30, 4, signal=0.5, seed=3)
    assert np.all(np.abs(mdp.features) == 1)
    assert np.all(mdp.features[..., 0] == 1)
    assert abs(mdp.features[..., 1:].mean()) < 0.05
    np.testing.assert_allclose(mdp.features @ mdp.psi, mdp.transitions, atol=1e-15)
    active = np.flatnonzero(mdp.support)[1:]
    signs = np.sign(mdp.psi[active, 3:].sum(axis=1))
    rich = (1 + 0.5 * mdp.features[..., active] @ signs / 3) / 2
    np.testing.assert_allclose(mdp.transitions[..., 3:].sum(axis=-1), rich)
    assert mdp.rewards.mean(axis=1).round(9).tolist() == [0.1] * 3 + [0.9] * 3


def test_a_traced_key_gives_the_same_instance_as_its_integer():
    traced = jax.jit(lambda key: jsr.envs.random_sparse(4, 3, 8, 3, seed=key))(jax.random.key(5))
    assert_same(traced, jsr.envs.random_sparse(4, 3, 8, 3, seed=5), atol=1e-6)


def test_a_key_is_left_out_of_the_name():
    mdp = jsr.envs.random_sparse(4, 3, 8, 3, feature_seed=jax.random.key(5))
    assert mdp.name.endswith("signal=1.0, seed=0)")
    np.testing.assert_array_equal(mdp.features, jsr.envs.random_sparse(4, 3, 8, 3, seed=5).features)


def test_an_mdp_too_large_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"about [\d.,]+ TB"):
        jsr.envs.random_sparse(1000, 1000, 10**6)


@pytest.mark.parametrize(
    ("name", "horizon", "value"),
    [
        ("FrozenLake-v1", 20, 0.19913270083486323),
        ("FrozenLake-v1", None, 0.7441902878292697),
        ("CliffWalking-v1", 20, -13.0),
        ("Taxi-v4", 30, 7.93),
    ],
)
def test_gymnasium_optimal_values(name, horizon, value):
    assert exact_optimum(jsr.envs.from_gymnasium(name, horizon)).value == pytest.approx(
        value, 1e-12
    )


def test_a_table_with_more_actions_in_a_later_state_is_refused():
    env = gymnasium.make("FrozenLake-v1")
    env.unwrapped.P[6][4] = [(1.0, 15, 1.0, True)]
    with pytest.raises(ValueError, match="4 actions in state 0 and 5 in state 6"):
        jsr.envs.from_gymnasium(env)


def test_slippery_cliff_has_gymnasiums_own_outcomes():
    mdp = jsr.envs.from_gymnasium("CliffWalking-v1", 5, is_slippery=True)
    assert mdp.rewards[36, 0] == pytest.approx(-34)
    real = gymnasium.make("CliffWalking-v1", is_slippery=True)
    outcomes = sorted({(real.reset(seed=seed), real.step(0)[:2])[1] for seed in range(60)})
    keys = jax.random.split(jax.random.key(0), 3000)
    state, reward, _ = jax.vmap(lambda key: jsr.step(key, mdp, jsr.State(36, 0), 0))(keys)
    seen = list(zip(state.index.tolist(), reward.tolist(), strict=True))
    assert sorted(set(seen)) == outcomes
    assert fits_distribution([seen.count(outcome) for outcome in outcomes], np.ones(3)) > 1e-4


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("Taxi-v4", 5), {"fickle_passenger": True}, "fickle_passenger"),
        (("CartPole-v1", 5), {}, "no transition table"),
        (("FrozenLak-v1", 5), {}, "Did you mean 'FrozenLake-v1'"),
        ((None, 5), {}, "id or environment"),
        (("CliffWalking-v1",), {}, "pass a horizon"),
        (("FrozenLake-v1", 5), {"map_name": "5x5"}, "cannot make"),
    ],
)
def test_gymnasium_refusals(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        jsr.envs.from_gymnasium(*arguments, **options)

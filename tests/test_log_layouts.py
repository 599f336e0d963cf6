"""One random log, written in each of the field's layouts and containers, is read as the same."""

import numpy as np
import pandas as pd
import pytest

from jsparserl.offline import from_arrays, load
from jsparserl.offline.coverage import unforeseen_ending

STATE = ["x", "ward", "lab"]
NEXT = [f"next_{name}" for name in STATE]


def random_log(seed):
    """Episodes of 2 to 6 steps. `lab` has gaps, and so has the category `ward`."""
    random, rows = np.random.default_rng(seed), []

    def state(step):
        ward = ["north", "=south", None][random.integers(3)]
        lab = random.integers(9) if step and random.random() < 0.7 else np.nan
        return round(random.normal(step), 3), ward, lab

    for episode in range(40):
        length, now = min(6, 1 + random.geometric(0.3)), state(0)
        for step in range(length):
            then, is_last = state(step + 1), step == length - 1
            ends = is_last and (length < 6 or random.random() < 0.3)
            choice = ["wait", "+dose"][random.integers(2)], round(1 + random.random(), 2)
            rows.append((episode, step, *now, *choice, *then, ends, is_last and not ends))
            now = then
    names = ["episode", "step", *STATE, "action", "reward", *NEXT, "terminated", "truncated"]
    return pd.DataFrame(rows, columns=names).astype({"terminated": bool, "truncated": bool})


def with_last_states(frame, **cells):
    """Each episode gets one more row, in place of the next state's columns."""
    last = frame[frame.terminated | frame.truncated]
    last = last.assign(step=last.step + 1, **dict(zip(STATE, (last[x] for x in NEXT), strict=True)))
    rows = frame.assign(terminated=False, truncated=False), last.assign(**cells)
    return pd.concat(rows).sort_values(["episode", "step"], ignore_index=True).drop(columns=NEXT)


def rlds(frame):
    rows = with_last_states(frame, action="wait", reward=0)
    flags = {"is_first": rows.step == 0, "is_last": rows.terminated | rows.truncated}
    rows = rows.assign(**flags, is_terminal=rows.terminated, discount=1.0 * ~rows.terminated)
    return rows.drop(columns=["episode", "step", "terminated", "truncated"])


def lagged(frame, columns=("action", "reward")):
    rows = with_last_states(frame, action=None)
    return rows.assign(**{name: rows.groupby("episode")[name].shift() for name in columns})


def vector(frame):
    """Gymnasium's, with a row for each reset."""
    last, first = frame[frame.terminated | frame.truncated][:-1], frame[frame.step == 0][1:]
    cells = {a: last[b].array for a, b in zip(STATE, NEXT, strict=True)}
    cells |= {b: first[a].array for a, b in zip(STATE, NEXT, strict=True)}
    resets = first.assign(**cells, step=-1, reward=0.0)
    rows = pd.concat([frame, resets]).sort_values(["episode", "step"], ignore_index=True)
    return rows.drop(columns=["episode", "step"])


def scope_rl(frame):
    rows = frame.assign(done=frame.terminated | frame.truncated, terminal=frame.truncated)
    return rows.drop(columns=["terminated", "truncated"])


def timed(frame, times):
    return with_last_states(frame, action=None, reward=np.nan).pipe(
        lambda rows: rows.assign(step=times(rows.step)).sort_values(["episode", "x"])
    )


def days(steps):
    return pd.Timestamp("2024-01-10") + pd.to_timedelta(9 * steps, "D")


LAYOUTS = {
    "next columns": (lambda x: x, {}),
    "no episodes": (lambda x: x.drop(columns=["episode", "step"]), {}),
    "shuffled": (lambda x: x.sample(frac=1, random_state=0), {}),
    "index": (lambda x: x.sort_values("step").set_index(["episode", "step"]), {}),
    "last states": (lambda x: with_last_states(x, action=None, reward=np.nan), {}),
    "rlds": (rlds, {}),
    "lagged": (lagged, {}),
    "lagged reward": (lambda x: lagged(x, ["reward"]), {}),
    "lagged with fillers": (
        lambda x: lagged(x).fillna({"action": "wait", "reward": 0}),
        {"lagged": True},
    ),
    "vector": (vector, {}),
    "scope-rl": (scope_rl, {"truncated": "terminal"}),
    "done too": (lambda x: x.assign(done=x.terminated | x.truncated), {}),
    "durations": (lambda x: timed(x, lambda t: pd.to_timedelta(7 * t, "h")), {}),
    "day first": (lambda x: timed(x, lambda t: days(t).dt.strftime("%d/%m/%Y")), {}),
    "month names": (lambda x: timed(x, lambda t: days(t).dt.strftime("%b %d, %Y")), {}),
}


def written(frame, container, folder):
    if container == "frame":
        return frame
    if container == "csv.gz":
        frame.to_csv(folder / "log.csv.gz", sep=";", decimal=",")
        return folder / "log.csv.gz"
    pytest.importorskip("pyarrow")
    if container == "arrow":
        return frame.convert_dtypes(dtype_backend="pyarrow")
    frame.to_parquet(folder / "log.parq")
    return folder / "log.parq"


def transitions(log):
    """As a set of episodes, since their order means nothing."""
    rows = np.column_stack([log.states, log.actions, log.rewards, log.next_states, log.terminated])
    return sorted(rows[log.episodes == x].round(9).tolist() for x in range(len(log.first_rows)))


def expected(frame):
    def states(x, ward, lab):
        wards = [ward.isna(), ward == "=south", ward == "north"]
        return np.column_stack([x, *wards, lab.fillna(frame.lab.median()), lab.isna()]).astype(
            float
        )

    now, then = (states(*(frame[name] for name in names)) for names in (STATE, NEXT))
    then = np.where(frame.terminated.to_numpy()[:, None], now, then)
    rows = np.column_stack([now, frame.action == "wait", frame.reward, then, frame.terminated])
    return sorted(rows[frame.episode == x].tolist() for x in range(40))


@pytest.mark.parametrize("container", ["frame", "csv.gz", "arrow", "parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_every_container_gives_the_same_transitions(layout, container, tmp_path):
    frame, (write, options) = random_log([*f"{layout} {container}".encode()]), LAYOUTS[layout]
    log = load(written(write(frame), container, tmp_path), **options)
    assert log.names == ["x", "ward=(missing)", "ward==south", "ward=north", "lab", "lab=(missing)"]
    assert transitions(log) == expected(frame)


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
def test_a_saved_log_comes_back_whole_and_holds_no_formula(name, tmp_path):
    if "parquet" in name:
        pytest.importorskip("pyarrow")
    frame = random_log(0).rename(columns={"x": "@x", "next_x": "next_@x"})
    frame = frame.assign(p=0.5, fit=frame.action == "+dose", next_fit=True)
    frame["next_fit"] = frame.groupby("episode").fit.shift(-1, fill_value=True)
    log = load(frame, propensity="p", available={"+dose": "fit"})
    assert log.available.tolist() == [[x, True] for x in frame.fit] and "p" not in log.names
    log.save(tmp_path / name)
    for again in load(tmp_path / name), load(log.to_frame().sample(frac=1, random_state=0)):
        assert transitions(again) == transitions(log) and again.names == log.names
        assert again.labels.tolist() == ["+dose", "wait"] and (again.propensities == 0.5).all()
        assert again.next_available.sum() == log.next_available.sum()
    if name == "log.csv":
        cells = pd.read_csv(tmp_path / name, header=None, dtype=str).to_numpy().ravel()
        assert {"'+dose", "'@x"} <= set(cells) and not any(x[0] in "=+@" for x in cells)


def test_a_partitioned_folder_needs_the_step_only_if_it_splits_episodes(tmp_path):
    pytest.importorskip("pyarrow")
    frame = random_log(1)
    rows = with_last_states(frame, action=None, reward=np.nan)
    rows.drop(columns="step").to_parquet(tmp_path / "whole", partition_cols="episode")
    rows.to_parquet(tmp_path / "split", partition_cols="step")
    for folder in "whole", "split":
        assert transitions(load(tmp_path / folder)) == expected(frame)
    with pytest.raises(ValueError, match="spread over several files"):
        load(tmp_path / "split", ignore="step")


def test_numpys_text_and_columns_of_one(tmp_path):
    rows = np.column_stack([[0.5, 1.5, 2.5], [0, 1, 0], [1, 0, 2]])
    for separator in " ", ",":
        header = separator.join(["age", "action", "reward"])
        np.savetxt(tmp_path / "log.txt", rows, delimiter=separator, header=header)
        log = load(tmp_path / "log.txt", terminated=True)
        assert (log.names, log.labels.tolist(), len(log.first_rows)) == (["age"], [0, 1], 3)
    age, action, reward = np.hsplit(rows, 3)
    same = from_arrays(age, action, reward, age, np.ones((3, 1)), np.arange(3)[:, None])
    assert transitions(same) == transitions(log)


@pytest.mark.parametrize("task", ["CartPole-v1", "FrozenLake-v1"])
def test_a_real_vector_environment_gives_its_own_episodes(task):
    gym = pytest.importorskip("gymnasium")
    copies, random, rows = gym.make_vec(task, 3, "sync"), np.random.default_rng(0), []
    now, resets = copies.reset(seed=0)[0], np.zeros(3, bool)
    for _ in range(300):
        actions = random.integers(2, size=3)
        then, rewards, ends, cuts, _ = copies.step(actions)
        rows.append((now, actions, rewards, then, ends, cuts, resets))
        now, resets = then, ends | cuts
    *columns, cuts, resets = (np.concatenate(x) for x in zip(*rows, strict=True))
    log = from_arrays(*columns, truncated=cuts)
    np.testing.assert_array_equal(log.states.ravel(), columns[0][~resets].ravel())
    assert len(log.first_rows) == 3 + resets[:-3].sum()
    assert f"{resets.sum()} that a reset took" in str(log)
    if task == "CartPole-v1":  # and without next states
        frame = pd.DataFrame(columns[0]).assign(action=columns[1], reward=columns[2])
        frame = frame.assign(terminated=columns[4], truncated=cuts, env_id=np.arange(900) % 3)
        assert (load(frame).rewards == 1).all()


def test_where_nothing_pays_the_jump_to_a_new_start_shows_which_rows_are_resets():
    random = np.random.default_rng(0)
    paths = (random.normal(size=(30, 9, 2)) * np.array([9] + [0.1] * 8)[:, None]).cumsum(axis=1)
    stream, zeros = paths.reshape(-1, 2), np.zeros(269)
    # In one stream the last states are there, so a row leads from each to the next start.
    assert (
        len(from_arrays(stream[:-1], zeros, zeros, stream[1:], np.arange(269) % 9 == 7).rewards)
        == 240
    )
    assert (
        len(from_arrays(stream[:-1], zeros, zeros, stream[1:], np.arange(269) % 9 == 8).rewards)
        == 269
    )
    assert (
        len(
            from_arrays(stream[:-1], zeros, zeros, stream[1:], episodes=np.arange(269) // 5).rewards
        )
        == 269
    )


def test_a_start_in_place_of_the_last_state_is_not_learned_from():
    frame = random_log(2).drop(columns=["episode", "step"])
    frame[NEXT] = frame[STATE].shift(-1).fillna({"x": 0})
    assert len(load(frame).rewards) == len(frame) - frame.truncated[:-1].sum()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (scope_rl, "'done' and 'terminal' can be read in two ways.*`terminated`.*`truncated`"),
        (lambda x: x.drop(columns="step").sample(frac=1, random_state=0), "out of order"),
        (lambda x: x.drop(columns=["step", "terminated", "truncated"])[::-1], "out of order"),
        (lambda x: lagged(x).fillna({"reward": 0}), "set `lagged`"),
        (lambda x: rlds(x).assign(reward=1), "no action earned '1'.*`lagged`"),
        (lambda x: x.drop(columns=NEXT).assign(died=x.terminated), "'died' is true only on last"),
        (lambda x: x.drop(columns=NEXT).assign(not_done=1), "'not_done' is named like a flag"),
        (lambda x: vector(x).assign(reward=0), "Set `autoreset`"),
        (lambda x: x.assign(propensity=0.1), "do not match how often"),
        (lambda x: x.assign(propensity=0), "above 0 and at most 1"),
        (lambda x: x.assign(available_wait=0, next_available_wait=1), "is not available"),
    ],
)
def test_what_could_be_read_in_two_ways_is_asked(write, message):
    with pytest.raises(ValueError, match=message):
        load(write(random_log(3)))


def test_the_chance_of_treatment_is_not_taken_for_that_of_the_logged_action():
    treated = np.random.default_rng(0).random(2000) < 0.8
    frame = pd.DataFrame({"x": 0.0, "action": treated, "reward": 0, "propensity_score": 0.8})
    with pytest.raises(ValueError, match="1 − p for the untreated"):
        load(frame, terminated=True)


def test_a_printed_log_says_what_was_understood():
    frame = random_log(4)
    text = str(load(rlds(frame)))
    assert f"{frame.terminated.sum()} terminated, {frame.truncated.sum()} cut off" in text
    assert "terminated='is_terminal'" in text and "40 that hold only a last state" in text
    assert f"{frame.lab.isna().sum()} in 'lab'" in text and "left out  discount" in text


def test_a_time_limit_that_cut_the_longest_episodes_is_no_ending_on_the_clock():
    steps = np.tile(np.arange(5), 200)
    frame = pd.DataFrame({"episode": np.arange(1000) // 5, "x": 0.0, "action": 0, "reward": 1})
    ends = (steps == 4) & (frame.episode < 20)
    with pytest.warns(match="at step 5, 20 episodes terminate and 180 are cut off"):
        assert unforeseen_ending(load(frame.assign(terminated=ends)), np.arange(1)) is None
    assert unforeseen_ending(load(frame, terminated=True), np.arange(1)) == 5


def customers(months, leaving=(0.2,) * 6):
    """4,000 episodes that end with a chance in each month, and are watched for so many months."""
    random = np.random.default_rng(0)
    leaves = random.random((4000, 6)) < np.array([leaving])
    there = (leaves.cumsum(axis=1) == leaves) & (leaves.cumsum(axis=1).cumsum(axis=1) <= 1)
    episode, step = np.nonzero(there & (np.arange(6)[None] < np.resize(months, (4000, 1))))
    rows = {"episode": episode, "step": step, "terminated": leaves[episode, step]}
    return pd.DataFrame(rows).assign(x=episode, action=0, reward=1.0)


@pytest.mark.parametrize("months", [2, 3, [1, 2, 3, 4, 5, 6]])
def test_cutting_episodes_off_does_not_make_endings_more_common(months):
    frame = customers(months)
    log = load(frame)
    assert log.terminated.mean() == pytest.approx(0.2, abs=0.012)
    assert len(log.rewards) + sum(log.left_out.values()) == len(frame)
    shuffled = load(frame.sample(frac=1, random_state=0))
    assert set(log.states[log.terminated, 0]) == set(shuffled.states[shuffled.terminated, 0])


def test_endings_stay_where_they_come_on_the_clock_or_no_outcome_was_lost():
    trial = customers(3, leaving=(0.1, 0.1, 0.98, 0, 0, 0))
    assert load(trial).terminated.sum() == trial.terminated.sum()
    frame = customers(3)
    waiting = frame[(frame.step == 2) & ~frame.terminated].assign(step=3, reward=np.nan)
    assert load(pd.concat([frame, waiting])).terminated.sum() == frame.terminated.sum()

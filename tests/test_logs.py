"""Reading logs: every way to write one gives the same transitions, or a message with the place."""

import numpy as np
import pandas as pd
import pytest

import jsparserl as jsr
from jsparserl.offline import columns
from jsparserl.offline.reading import sources

# Patient 7 dies, 8 is cut off, and 9 leaves after one step.
CLEAN = """\
patient,heart_rate,ward,ventilated,dose,outcome,terminated
7,80.5,north,0,None,0,0
7,91.25,south,1,high,-1.5,1
8,70.0,south,0,high,0.25,0
8,72.5,south,0,None,0,0
8,75.0,north,1,high,0.5,0
9,1200.5,north,1,None,1,1
"""
ROLES = {"episode": "patient", "action": "dose", "reward": "outcome"}
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return jsr.offline.load(tmp_path / "log.csv", **ROLES | options)

    return load


def assert_clean(log):
    assert log.labels[log.actions].tolist() == ["None", "high", "high", "None", "None"]
    assert log.rewards.tolist() == [0, -1.5, 0.25, 0, 1]
    assert log.terminated.tolist() == [False, True, False, False, True]
    assert log.episodes.tolist() == [0, 0, 1, 1, 2]
    states = [[80.5, 1, 0, 0], [91.25, 0, 1, 1], [70, 0, 1, 0], [72.5, 0, 1, 0], [1200.5, 1, 0, 1]]
    assert log.states.tolist() == states
    assert log.next_states[~log.terminated].tolist() == [states[1], states[3], [75, 1, 0, 1]]


def lines(*rows):
    return "\n".join(rows) + "\n"


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header": lines(" Patient, Heart Rate ,WARD,Ventilated,Dose,Outcome,Terminated", *ROWS),
    "title": lines("Dose and outcome, by patient", ",,,,,,", HEADER, *ROWS),
    "empty rows": lines(HEADER, "", *ROWS[:2], ",,,,,,", *ROWS[2:], ""),
    "flags": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n") + "\n",
    "index": lines("," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))),
    "empty column": CLEAN.replace("\n", ",\n"),
    "interleaved": lines(HEADER, *(ROWS[i] for i in (0, 2, 5, 3, 1, 4))),
    "steps": lines(HEADER + ",step", *(f"{ROWS[i]},{5 * i}" for i in (1, 4, 2, 5, 0, 3))),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "continental thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "spaced thousands": CLEAN.replace("1200", "1\u202f200"),
    "broken header": CLEAN.replace("heart_rate", '"heart\nrate"'),
    "padded text": CLEAN.replace("south,1", "south ,1"),
    "last state alone": CLEAN.replace("high,0.5,0", ",,"),
    "ending on the last state": CLEAN.replace("-1.5,1\n", "-1.5,0\n7,0,north,0,,,1\n"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spreadsheets_file_gives_the_clean_files_log(load, name):
    assert_clean(load(SPELLINGS[name]))


def test_frames_parquet_and_next_columns_give_the_same_log(load, tmp_path):
    log, frame = load(CLEAN), pd.read_csv(tmp_path / "log.csv", keep_default_na=False)
    assert log.names == ["heart_rate", "ward=north", "ward=south", "ventilated"]
    assert_clean(jsr.offline.load(frame, **ROLES))
    assert_clean(jsr.offline.load(log.to_frame()))
    for name in ("heart_rate", "ward", "ventilated"):  # empty after the end of an episode
        frame[f"{name} next"] = frame.groupby("patient")[name].shift(-1)
    assert_clean(jsr.offline.load(frame.drop(4), **ROLES))
    pytest.importorskip("pyarrow")
    frame.drop(4).to_parquet(tmp_path / "log.parquet")
    assert_clean(jsr.offline.load(tmp_path / "log.parquet", **ROLES))


def test_an_episode_is_cut_off_unless_something_says_that_it_ended(load):
    with pytest.warns(UserWarning, match="3 last rows are not used"):
        log = load(CLEAN, ignore=["terminated"])
    assert (len(log.rewards), log.terminated.any()) == (3, False)
    ended = load(CLEAN, ignore=["terminated"], terminated=True)
    assert ended.terminated.tolist() == [False, True, False, False, True, True]


def test_a_truncated_episode_neither_ends_nor_runs_on():
    frame = pd.DataFrame({"episode": [1, 1, 2, 2], "x": range(4), "actions": 0, "rewards": 1})
    frame["timeouts"] = [0, 1, 0, 0]
    log = jsr.offline.load(frame, terminated=True)
    assert (log.states.tolist(), log.terminated.tolist()) == ([[0], [2], [3]], [0, 0, 1])
    with pytest.raises(ValueError, match="row 1, column 'timeouts': the episode ends here"):
        jsr.offline.load(frame.assign(episode=1), terminated=False)


def test_an_episode_without_an_action_does_not_end_the_one_above(load):
    rows = *ROWS[:4], "8,75.0,north,1,high,0.5,0", "11,60,north,0,,,1", ROWS[5]
    assert_clean(load(lines(HEADER, *rows)))


def test_dates_order_an_episode_only_if_they_are_unambiguous(load):
    def dated(spelling):
        return lines(HEADER + ",step", *(f"{ROWS[i]},{spelling.format(i + 1)}" for i in range(6)))

    assert_clean(load(dated("2024-01-0{} 08:00")))
    assert_clean(load(dated("0{}/01/2024")))  # both readings give one order
    with pytest.raises(ValueError, match=r"row 2, column 'step': the day or the month.*01/03/2024"):
        load(dated("0{}/01/2024").replace("01/01", "01/03"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "NA", "row 4, column 'outcome': the value is missing. Drop its episode$"),
        ("72.5", "7x", "row 5, column 'heart_rate': '7x' is not a finite number"),
        ("1200.5", '"1,20,0"', "row 7, column 'heart_rate': '1,20,0' is not a finite number"),
        ("70.0,south", "70.0,South", "row 4, column 'ward': 'South' is spelled in another way"),
        ("high,0.25", ",0.25", "row 4, column 'dose': the value is missing"),
        ("0.25,0", "0.25,1", "row 4, column 'terminated': the episode ends here, but has later"),
        ("0.25,0", "0.25,2", "row 4, column 'terminated': '2' is not true or false"),
        ("high,0.5,0", ",0.5,1", "row 6, column 'outcome': no action earned '0.5'"),
        ("80.5", "80,5", "Expected 7 fields in line 2"),
        ("72.5", "72,5", "Expected 7 fields in line 5"),
        ("terminated", "done", "may mark real endings or time limits"),
        ("ventilated", "ward", "two columns are named 'ward'"),
        ("ventilated", "next_ward", "'heart_rate' has no 'next_heart_rate'"),
        ("dose", "doses", "Did you mean 'doses'"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named_with_its_place(load, old, new, message):
    with pytest.raises(ValueError, match=f"log.csv: .*{message}"):
        load(CLEAN.replace(old, new))


def test_a_log_past_the_limits_is_refused(load, monkeypatch):
    huge = np.broadcast_to(0.0, (10**6, 1000))
    with pytest.raises(ValueError, match="over the limit of 250,000,000 cells"):
        jsr.offline.from_arrays(huge, [0], [0], huge)
    with pytest.raises(ValueError, match="101 different actions"):
        jsr.offline.from_arrays(*[np.arange(columns.MAX_CATEGORIES + 1) / 7] * 4)
    with monkeypatch.context() as patch:  # before the file is parsed
        patch.setattr(columns, "MAX_CELLS", 100)
        patch.setattr(pd, "read_csv", None)
        with pytest.raises(ValueError, match="over the limit of 100 cells"):
            load(lines(HEADER + "".join(f",x{j}" for j in range(50)), *ROWS))
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 100)
    with pytest.raises(ValueError, match="over the limit of 100"):
        load(CLEAN)


def test_arrays_without_episodes_are_chained_only_where_that_is_no_chance():
    random = np.random.default_rng(0)
    walks, zeros = random.integers(2, size=(300, 3, 3)), np.zeros(600)
    chained = jsr.offline.from_arrays(
        walks[:, :-1].reshape(600, 3), zeros, zeros, walks[:, 1:].reshape(600, 3)
    )
    assert (np.diff(chained.episodes)[::2] == 0).all() and len(chained.first_rows) > 240
    now, then = random.integers(2, size=(2, 600))
    assert len(jsr.offline.from_arrays(now, zeros, zeros, then).first_rows) == 600


def two_episodes(**columns):
    rows = {"episode": [1, 1, 1, 2, 2], "x": [0.5, 1, 2, 3, 4], "action": 0, "reward": 1}
    return pd.DataFrame(rows | {"terminated": [0, 0, 1, 0, 1]} | columns)


def test_done_is_never_passed_over_and_a_timeout_overrules_it():
    frame = two_episodes().rename(columns={"terminated": "done"})
    with pytest.raises(ValueError, match="may mark real endings"):
        jsr.offline.load(frame, features=["x"])
    with pytest.raises(ValueError, match="`terminated` must be the name of a column, got Series"):
        jsr.offline.load(frame, terminated=frame.done, ignore="done")
    assert jsr.offline.load(frame, terminated=np.True_, ignore="done").terminated.sum() == 2
    log = jsr.offline.load(frame.assign(timeouts=[0, 0, 0, 0, 1]), terminated="done")
    assert log.terminated.tolist() == [0, 0, 1, 0]


def test_a_code_is_one_category_whether_it_is_whole_or_float(tmp_path):
    frame = two_episodes(x=[1, 2, 2, 1, 2], next_x=[2, 2, None, 2, None])
    frame.to_csv(tmp_path / "log.csv", na_rep="NA")
    typed = frame.astype({"x": "category", "next_x": "category"})
    for log in (jsr.offline.load(typed), jsr.offline.load(tmp_path / "log.csv", categories="x")):
        assert log.names == ["x=1", "x=2"] and log.next_states[:, 1].all()


def test_labels_that_are_equal_as_numbers_are_not_merged(load):
    coded = CLEAN.replace("north", "250.1").replace("south", "250.10")
    assert_clean(load(coded, categories="ward"))
    with pytest.raises(ValueError, match=r"row 3, column 'dose': '1\.10' equals another label"):
        load(CLEAN.replace("None", "1.1").replace("high", "1.10"))
    assert load(CLEAN.replace("None", "-").replace("high", "+")).labels.tolist() == ["+", "-"]


def test_dots_that_may_separate_thousands_are_not_guessed(tmp_path):
    (path := tmp_path / "log.csv").write_text("action;reward;x;next_x\n0;950;1;2\n0;1.200;2;3\n")
    with pytest.raises(ValueError, match=r"the dot in 1\.200 may separate thousands"):
        jsr.offline.load(path)
    assert jsr.offline.load(path, decimal=".").rewards.tolist() == [950, 1.2]
    assert jsr.offline.load(path, decimal=",").rewards.tolist() == [950, 1200]
    path.write_text('action,reward,x,next_x\n0,950,1,2\n0,"1,200",2,3\n')
    with pytest.raises(ValueError, match="'1,200' is not a finite number"):
        jsr.offline.load(path)


def test_the_step_orders_rows_even_as_a_feature_and_its_gaps_are_named():
    frame = two_episodes(step=[0, 1, 2, 0, 1])
    log = jsr.offline.load(frame.iloc[[2, 0, 1, 4, 3]], features=["step", "x"])
    np.testing.assert_array_equal(log.states, frame[["step", "x"]])
    assert jsr.offline.load(frame, categories="step").names == ["x", "step=0", "step=1", "step=2"]
    with pytest.warns(UserWarning, match="skips 1 times, first at row 2"):
        jsr.offline.load(frame.assign(step=[0, 1, 3, 0, 1]))
    alone = frame.drop(columns="episode").assign(next_x=[1, 2, 0, 4, 0])
    assert len(jsr.offline.load(alone).rewards) == 5
    with pytest.raises(ValueError, match="neither follows the step above nor starts an episode"):
        jsr.offline.load(alone.sort_values("step"))


def test_next_columns_are_paired_by_exact_name_and_never_leak_unseen():
    log = jsr.offline.load(two_episodes(X=7, next_x=[1, 2, 0, 4, 0], next_X=7))
    assert log.next_states[0].tolist() == [1, 7]
    with pytest.warns(UserWarning, match="'next_state' counts as part of the present state"):
        jsr.offline.load(two_episodes(next_state=1))

"""Study files as people write them, and the commands that read them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import jsparserl as jsr
from jsparserl.cli import main
from jsparserl.studies import catalog
from tests.cheap_agents import Coin, two_arms

CLEAN = """\
episodes = [1000000]
num_seeds = 8
agents = ["lasso-fqi", {name = "uniform", label = "Zufällig"}]
[environment]
name = "random-sparse"
states = 2
actions = 2
dim = [8]
"""


def cells(folder, text):
    (folder / "study.toml").write_bytes(text.encode())
    return jsr.studies.list_cells(folder / "study.toml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("episodes", "\ufeffepisodes"),
        ("[1000000]", "1e6"),
        ("[1000000]", "1_000_000"),
        ("[1000000]", '["1e6"]'),
        ("[8]", "[8.0]"),
        ("[8]", '["8"]'),
        ('"lasso-fqi"', '{name = "lasso-fqi", explore_episodes = "1e3", lam = "0.1"}'),
        ("lasso-fqi", "Lasso-FQI"),
        ("num_seeds", "Num-Seeds"),
        ("name", "Name"),
    ],
)
def test_other_spellings_give_the_same_cells(tmp_path, old, new):
    rows = cells(tmp_path, CLEAN.replace(old, new))[["agent", "dim", "episodes", "num_seeds"]]
    assert rows.values.tolist() == [["LassoFQI", 8, 10**6, 8], ["Zufällig", 8, 10**6, 8]]


def agent(text):
    return '"lasso-fqi"', f'{{name = "lasso-fqi", {text}}}'


def top(text):
    return "num_seeds = 8", text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (top("num_seds = 8"), "unknown key 'num_seds'. Did you mean 'num_seeds'"),
        (top("num_seeds = 8.5"), "num_seeds must be a whole number"),
        (top("num_seeds = 8\nnum-seeds = 9"), "'num_seeds' is given twice"),
        (top("num_seeds ="), "not valid TOML.*line 2"),
        (top("num_seeds =\xa08"), r"not valid TOML.*'num_seeds =\\xa08'"),
        (top("title = 3"), "title must be text"),
        (top("tuning = 3"), "tuning must be a table"),
        (top("tuning = {trails = 3}"), "Did you mean 'trials'"),
        (top("plot = {x = 'dims'}"), "Did you mean 'dim'"),
        (top("together = ['dim', 'episode']"), "Did you mean 'episodes'"),
        (top("instances = 1e5"), "200,000 jobs.*the limit is 100,000"),
        (top("num_seeds = 4e9"), "Dataset would need"),
        (("dim =", "dims ="), "Did you mean 'dim'"),
        (("[8]", "[8, 'many']"), "dim must be a whole number, got 'many'"),
        (("[8]", "[8, 8.0]"), "dim has a value twice"),
        (("[8]", "[]"), "dim is empty"),
        (("[8]", "8\ninstances = 2"), "instances is a key of the study"),
        (('name = "random-sparse"', ""), "environment needs name"),
        (('"random-sparse"', "3"), "name must be text"),
        (("lasso-fqi", "laso-fqi"), "Did you mean 'lasso-fqi'"),
        (('"lasso-fqi"', '"uniform", "uniform"'), "two agents are called 'Uniform'"),
        (agent("lamb = 1"), "Did you mean 'lam'"),
        (agent("lable = 'x'"), "Did you mean 'label'"),
        (agent("pool = [true, 'yes']"), "pool must be true or false"),
        (agent("tune = {explore_episodes = [10, 0.5]}"), "explore_episodes must be a whole"),
        (agent("tune = {lam = [1, 1.0]}"), "a candidate twice"),
        (agent("lam = 1, tune = {lam = [1, 2]}"), "lam both as a parameter and in tune"),
    ],
)
def test_mistakes_are_named_before_any_work(tmp_path, change, message):
    (tmp_path / "study.toml").write_bytes(CLEAN.replace(*change).encode())
    with pytest.raises(ValueError, match=message):
        jsr.sweep(tmp_path / "study.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_dry_run_notices_a_record_that_no_agent_has():
    keys = {"environment": two_arms(), "episodes": 10, "num_seeds": 2}
    with pytest.raises(ValueError, match=r"unknown record 'gapp'. Did you mean 'gap'"):
        jsr.studies.list_cells(**keys, agents=[Coin, "uniform"], record="gapp")

    class Telling(Coin):
        def report(self, state):
            return {"chance": state}

    # The agent without that record is still compared.
    study = jsr.sweep(**keys, agents=["uniform", Telling], record="chance").dataset
    chances = study["record_chance"].values.reshape(2, 2)
    assert np.isnan(chances[0]).all() and (chances[1] >= 0.25).all()
    assert np.isfinite(study["regret"]).all()


def test_a_vast_grid_is_refused_without_being_listed():
    sizes = dict.fromkeys(("states", "actions", "dim", "horizon"), range(2, 1002))
    with pytest.raises(ValueError, match="1,000,000,000,000 jobs"):
        jsr.sweep(environment={"name": "random-sparse", **sizes}, agents="uniform")


def test_lists_that_move_together_need_one_length():
    environment = {"name": two_arms, "gap": [1, 2, 3]}
    with pytest.raises(ValueError, match="gap has 3, episodes has 2"):
        jsr.sweep(
            environment=environment, agents="uniform", episodes=[1, 2], together=["gap", "episodes"]
        )


def test_environments_of_one_name_are_not_taken_for_each_other():
    keys = {"agents": "uniform", "episodes": [1, 2], "together": ["episodes", "environment"]}
    with pytest.raises(ValueError, match="two environments are called 'custom MDP'"):
        jsr.studies.list_cells(environment=[two_arms(1), two_arms(2)], **keys)


def test_a_module_is_the_one_beside_the_study(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "beside_a_study.py").write_text(f"def make(): return {folder!r}")
    assert catalog.agent_factory("./a/beside_a_study.py:make", tmp_path)() == "a"
    with pytest.raises(ValueError, match="rename the file"):
        catalog.agent_factory("beside_a_study:make", tmp_path / "b")


def test_the_catalog_lists_every_agent_and_nothing_else():
    bases = jsr.agents.Agent, jsr.agents.BanditAgent
    public = {name: getattr(jsr.agents, name) for name in jsr.agents.__all__}
    classes = {name: x for name, x in public.items() if isinstance(x, type) and x not in bases}
    assert set(catalog.AGENTS.values()) == {k for k, x in classes.items() if issubclass(x, bases)}


def test_irrelevant_features_give_a_file_instances(tmp_path):
    jsr.envs.save(tmp_path / "mine.npz", two_arms())
    with pytest.raises(ValueError, match=r"instances must be 1, since .*mine.npz has no seed"):
        jsr.sweep(environment=tmp_path / "mine.npz", agents="uniform", instances=2)
    factory = catalog.environment_factory("mine.npz", tmp_path)
    first, second = (
        catalog.build_environment(factory, {"irrelevant-features": 30, "seed": seed}, "mine.npz")
        for seed in (0, 1)
    )
    assert first.dim == second.dim == 32
    assert (first.features != second.features).any()


def test_one_command_from_a_file_with_relative_paths(tmp_path):
    jsr.envs.save(tmp_path / "mine.npz", two_arms())
    study, out = tmp_path / "study.toml", tmp_path / "study-results"
    study.write_text(
        'episodes = 1e2\nnum_seeds = 8\nbatch_size = 8\nenvironment = "mine.npz"\n'
        '[[agents]]\nname = "tests.cheap_agents:Coin"\nnoise = 0\nmiss = [0.25, 2]\n'
    )
    listed = CliRunner().invoke(main, ["sweep", str(study), "--dry-run"])
    assert (listed.exit_code, listed.stdout.splitlines()[-1], out.exists()) == (0, "2 cells", False)

    done = CliRunner().invoke(main, ["sweep", str(study), "--json"])
    assert done.exit_code == 1
    assert [row["mean"] for row in json.loads(done.stdout)["summary"]] == [25, None]
    assert "Coin at miss=2: failed" in done.stderr
    assert {path.name for path in out.iterdir()} == {
        "batches", "study.nc", "summary.csv", "summary.tex", "summary.md", "runs.csv",
        "failures.csv", "exponents.csv", "exponents.tex", "regret.png", "regret.pdf",
    }  # fmt: skip
    drawn = CliRunner().invoke(main, ["plot", str(out), "-x", "episode", "--fix", "miss=0.25"])
    assert (drawn.exit_code, (out / "study.png").exists()) == (0, True)

    study.write_text("agnets = 1")
    refused = CliRunner().invoke(main, ["sweep", str(study)])
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1)


def test_the_commands_load_without_jax():
    code = "import sys, jsparserl.cli; sys.exit(bool({'jax', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

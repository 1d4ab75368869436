import csv
import json
import os
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

import codexlab
from codexlab.scaling import run, sweep
from codexlab.scaling.ladder import plan_runs
from codexlab.scaling.placement import GPUs, Placement
from codexlab.settings.loading import load_config

pytestmark = pytest.mark.slow

TINY = {"sizes": [400, 3500, 25000], "learning_rate": 2e-3, "processes": 1, "training.context_length": 16}
TINY |= {"training.optim.warmup_steps": 2, "training.validation.max_sequences": 16, "token_budgets": [2560]}


@pytest.fixture
def ladder(packed):
    return lambda name="cpu", **more: load_config(codexlab.ScalingConfig, name, "scaling", {"data": packed} | more)


def test_the_packaged_ladders_reach_their_sizes():
    for name, tolerance in (("paper", 0.12), ("cpu", 0.12), ("gpu", 0.2)):
        ladder = load_config(codexlab.ScalingConfig, name, "scaling", {"data": "tokens"})
        shapes = {run.fresh for run in plan_runs(ladder, "tokens").values()}
        assert sorted(12 * each.layers * each.width**2 for each in shapes) == pytest.approx(ladder.sizes, rel=tolerance)


def test_a_ladder_runs_grows_and_refuses_to_mix_protocols(cli, packed, tmp_path):
    command = ["scaling", "run", "cpu", "--data", packed, "--sizes", "400,3500,25000", "--out", tmp_path, "--json"]
    command += ["--training.context_length", 16, "--training.optim.warmup_steps", 2, "--learning_rate", "2e-3"]
    command += ["--training.validation.max_sequences", 32]
    status, out, error = cli(*command, "--token_budgets", 8000)
    assert status == 0, error
    first = json.loads(out)
    trained = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/model/model.safetensors")}
    assert len(trained) == first["sizes"] == 3

    grown = json.loads(cli(*command, "--token_budgets", "4000,8000", "--processes", 1)[1])
    assert all(path.stat().st_mtime_ns == written for path, written in trained.items())
    assert grown["alpha"] == first["alpha"] and len(grown["size_and_data"]["limits"]) == 6
    assert codexlab.fit_scaling(tmp_path / "runs", tmp_path / "again").counts["alpha"] == first["alpha"]
    assert "the paper's slope: 0.13" in "".join(
        ElementTree.parse(tmp_path / "fit" / "power_law.svg").getroot().itertext()
    )
    plotted = list(csv.reader((tmp_path / "fit" / "power_law.csv").read_text().splitlines()))
    assert len(plotted) == 1 + 6 + 25 + 2  # the header, the runs, the fit with its band, and the paper's slope

    fresh = codexlab.FreshModelConfig(layers=1, width=8, heads=1, context_length=8)
    codexlab.train_model(codexlab.TrainConfig(data=str(packed), fresh=fresh, tokens=10), tmp_path / "runs" / "other")
    with pytest.raises(codexlab.CodexlabError, match="cannot be compared"):
        codexlab.fit_scaling(tmp_path / "runs", tmp_path / "mixed")


def test_the_learning_rate_falls_with_the_size_by_the_rate_exponent(ladder):
    runs = plan_runs(ladder(sizes=[1e6, 1e4, 1e5], learning_rate=5.5e-3, rate_exponent=0.35), "tokens")
    assert next(iter(runs)) == "2x20-tokens500000-rate0.0125"


def test_seeds_keep_the_first_runs_names_and_runs_ascend(ladder):
    alone, seeded = (plan_runs(ladder(sizes=[1e6, 1e4, 1e5], **more), "tokens") for more in ({}, {"seeds": [0, 5]}))
    assert next(iter(alone)) == "2x20-tokens500000-rate0.012" and alone.items() <= seeded.items()
    assert {(each.seed, each.fresh.seed) for name, each in seeded.items() if name not in alone} == {(5, 5)}
    sizes = [each.fresh.layers * each.fresh.width**2 for each in seeded.values()]
    assert len(seeded) == 18 and sizes == sorted(sizes)


@pytest.mark.parametrize(("embeddings", "count"), [(False, "non_embedding_parameters"), (True, "parameters")])
def test_budgets_follow_the_chosen_count_of_parameters(ladder, embeddings, count):
    def planned(**budgets):
        config = ladder(sizes=[1e4, 1e5, 1e6], embeddings=embeddings, **budgets)
        return codexlab.run_scaling(config, dry_run=True, devices=1).counts["rungs"]

    assert [each["tokens"] / each[count] for each in planned(tokens_per_parameter=[20])] == [20] * 3
    assert [6 * each["tokens"] * each[count] for each in planned(compute_budgets=[1e13])] == pytest.approx([1e13] * 3)
    with pytest.raises(codexlab.CodexlabError, match="less than one step"):
        planned(compute_budgets=[1e9])


def test_a_dry_run_fetches_and_writes_nothing(cli, tmp_path):
    status, out, _ = cli("scaling", "run", "cpu", "--sizes", "1e3,3e3,1e4", "--dry_run", "--out", tmp_path / "none")
    assert status == 0 and "9 runs" in out and "2x20-tokens10000000" in out and not (tmp_path / "none").exists()


def test_each_of_the_papers_sizes_gets_a_back_end_that_fits(ladder):
    plan = codexlab.run_scaling(ladder("paper"), dry_run=True, devices=8).counts
    places = [each["where"] for each in plan["rungs"]]
    assert places[1:6] == ["DDP on 8"] * 5 and places[-1].startswith("ZeRO")
    small = codexlab.run_scaling(ladder("gpu"), dry_run=True, devices=8).counts
    assert {each["where"] for each in small["rungs"]} == {"one device"} and small["at_once"] == 7
    with pytest.raises(codexlab.CodexlabError, match="Leave it out"):
        codexlab.run_scaling(ladder("paper"), dry_run=True, devices=1)


def test_branches_end_as_separate_runs_do_and_seeds_are_repeats(ladder, packed, tmp_path, capsys):
    config = ladder(**TINY | {"token_budgets": [2560, 5120], "training.optim.schedule": "wsd", "seeds": [0, 1]})
    plan = codexlab.run_scaling(config, tmp_path, dry_run=True).counts
    assert plan["flops"] / plan["flops_alone"] == pytest.approx((10 + 12) / (10 + 20))
    fit = codexlab.run_scaling(config, tmp_path).counts
    messages = capsys.readouterr().err
    assert messages.count("resuming after step 8") == 6 and "is kept in" not in messages
    assert (fit["rows"], fit["repeats"]) == ({"used": 12, "left_out": []}, 2)
    name, longest = list(plan_runs(config, str(packed)).items())[-1]
    alone = codexlab.train_model(longest, tmp_path / "alone").out
    assert len({(out / "model/model.safetensors").read_bytes() for out in (alone, tmp_path / "runs" / name)}) == 1
    assert codexlab.run_scaling(config, tmp_path).counts == fit and "repairing" not in capsys.readouterr().err
    assert codexlab.run_scaling(config, tmp_path, dry_run=True).counts["seconds"] == 0
    (copy,) = codexlab.fit_scaling([tmp_path / "runs", alone], tmp_path / "both").counts["rows"]["left_out"]
    assert "a copy of" in copy["reason"]


@pytest.mark.end_to_end
def test_with_gpus_small_runs_get_one_each_and_a_large_one_all(ladder, tmp_path, monkeypatch):
    """The processes are real, and run on the CPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(run, "gpus_here", lambda most: GPUs(2, 80))
    monkeypatch.setattr(sweep, "placements", lambda *_: [Placement(), Placement(), Placement(2, 2)])
    visible, start = [], subprocess.run

    def watched(command, **options):
        visible.append(options.get("env", os.environ)["CUDA_VISIBLE_DEVICES"])
        return start(command, **options)

    monkeypatch.setattr("subprocess.run", watched)
    with pytest.raises(codexlab.CodexlabError, match="cannot use Muon"):
        codexlab.run_scaling(ladder(**TINY), tmp_path)
    assert not visible
    codexlab.run_scaling(ladder(**TINY | {"training.optim.optimizer": "adamw"}), tmp_path)
    assert (sorted(visible[:2]), visible[2]) == (["5", "7"], "5,7")
    manifests = [json.loads(path.read_text())["counts"] for path in tmp_path.glob("runs/*/manifest.json")]
    back_ends = [each["back_end"] for each in sorted(manifests, key=lambda each: each["parameters"])]
    assert back_ends == ["one device", "one device", "ZeRO-2"]


def test_pass_rates_are_drawn_for_a_ladders_longest_runs_and_other_models(
    cli, ladder, model_folder, write_rows, tmp_path
):
    codexlab.run_scaling(ladder(**TINY | {"token_budgets": [1280, 2560]}), tmp_path / "ladder")
    # Any completion passes, since it continues a comment on the last line.
    test = "def check(f):\n    assert f() == 1\n"
    rows = [{"task_id": "t", "prompt": "def f():return 1#", "canonical_solution": "", "entry_point": "f", "test": test}]
    command = ["scaling", "evaluate", tmp_path / "ladder", model_folder, "--problems", write_rows("p.jsonl", rows)]
    status, out, error = cli(*command, "-n", 3, "-k", "1,2", "--max_new_tokens", 1, "--out", tmp_path / "rates")
    assert status == 0 and "pass@2, T=0.8" in out, error
    curves = json.loads((tmp_path / "rates/pass_at_k.json").read_text())["curves"]
    evaluated = [json.loads(path.read_text()) for path in tmp_path.glob("rates/models/*/scores.json")]
    assert len(evaluated) == 4 and not list(tmp_path.glob("rates/models/*tokens1280*"))
    assert sorted(each["value"] for each in curves[1]["points"]) == sorted(each["pass@2"] for each in evaluated)
    assert (
        "Pass rate against size"
        in (codexlab.write_report(tmp_path / "rates", tmp_path / "page").out / "report.html").read_text()
    )

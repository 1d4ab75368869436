import csv
import json
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import codexlab
from codexlab.scaling.ladder import rungs
from codexlab.scaling.power_law import Point, fit_power_law
from codexlab.settings.loading import load_config

SIZES = [12e6, 25e6, 42e6, 85e6, 300e6, 679e6, 2.5e9, 12e9]


def paper(size):
    return (size / 5.92e7) ** -0.13


def test_the_papers_line_is_recovered():
    fit = fit_power_law([Point(size, 0, paper(size)) for size in SIZES])
    assert (fit["alpha"], fit["n_c"], fit["r2"]) == pytest.approx((0.13, 5.92e7, 1))
    assert fit["largest"]["error"] == pytest.approx(0, abs=1e-9) and fit["size_and_data"] is None


def test_the_largest_size_is_predicted_without_itself_and_noise_widens_the_interval():
    fit = fit_power_law([Point(size, 0, paper(size) * (1.1 if size == 12e9 else 1)) for size in SIZES])
    assert fit["largest"]["predicted"] == pytest.approx(paper(12e9))
    low, high = fit["intervals"]["alpha"]
    assert low < fit["alpha"] < high == pytest.approx(0.13, abs=0.005)


def test_kaplans_law_of_size_and_data_is_recovered():
    def law(size, tokens):
        return ((6.4e13 / size) ** (0.076 / 0.103) + 1.8e13 / tokens) ** 0.103

    points = [Point(size, tokens, law(size, tokens)) for size in np.logspace(5, 9, 6) for tokens in (2e7, 3e8, 5e9)]
    fit = fit_power_law(points)
    both = fit["size_and_data"]
    assert [both[key] for key in ("alpha_n", "alpha_d", "n_c", "d_c")] == pytest.approx(
        [0.076, 0.103, 6.4e13, 1.8e13], rel=0.01
    )
    alphas = [each["alpha"] for each in fit["alpha_by_tokens"]]
    assert alphas == sorted(alphas) and fit["alpha"] == alphas[-1] < 0.076
    limits = {(each["parameters"], each["tokens"]): each["limited_by"] for each in both["limits"]}
    assert (limits[1e5, 5e9], limits[1e9, 2e7]) == ("size", "data")


@pytest.mark.parametrize(
    "saved",
    [
        b"parameters,loss\n1000,4.0\n10000,2.0\n100000,1.0\n",
        b'\xef\xbb\xbfname, Loss ,Parameters\r\na,2,"10,000"\r\nb,4,1e3\r\n,,\r\nc,1,100_000',
        "sep=;\nparameters;loss;é\n1.000;4,000\n10.000;2,0\n100.000;1\n".encode("cp1252"),
        "parameters\tloss\n1000\t4\n10000\t2\n100000\t1\n".encode("utf-16"),
    ],
)
def test_a_csv_is_read_however_it_was_saved(saved, tmp_path):
    (tmp_path / "runs.csv").write_bytes(saved)
    codexlab.fit_scaling(tmp_path / "runs.csv", tmp_path / "fit")
    fit = json.loads((tmp_path / "fit" / "fit.json").read_text())
    assert (fit["alpha"], fit["n_c"]) == pytest.approx((np.log10(2), 1e5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,loss\n1,2\n", "no column 'parameters'"),
        ("parameters,loss\n10,2\n20,nan\n", "row 3: 'loss' must be a number above 0"),
        ("parameters,loss\n10,2,5\n", "more cells"),
        ("parameters,loss\n10,2\n20,1\n", "at least three"),
        ("parameters,loss\n10,1\n20,2\n30,3\n", "does not fall"),
    ],
)
def test_a_bad_csv_is_explained(cli, text, message, tmp_path):
    (tmp_path / "runs.csv").write_text(text)
    status, _, error = cli("scaling", "fit", tmp_path / "runs.csv", "--out", tmp_path / "fit")
    assert status == 2 and message in error


def test_the_packaged_ladders_reach_their_sizes():
    for name, tolerance in (("paper", 0.12), ("cpu", 0.12)):
        ladder = load_config(codexlab.ScalingConfig, name, "scaling", {"data": "tokens"})
        shapes = {run.fresh for run in rungs(ladder, "tokens").values()}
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
    assert "the paper: alpha 0.13" in "".join(
        ElementTree.parse(tmp_path / "fit" / "power_law.svg").getroot().itertext()
    )
    assert len(list(csv.reader((tmp_path / "fit" / "power_law.csv").read_text().splitlines()))) == 1 + 6 + 4

    fresh = codexlab.FreshModelConfig(layers=1, width=8, heads=1, context_length=8)
    codexlab.train_model(codexlab.TrainConfig(data=str(packed), fresh=fresh, tokens=10), tmp_path / "runs" / "other")
    with pytest.raises(codexlab.CodexlabError, match="cannot be compared"):
        codexlab.fit_scaling(tmp_path / "runs", tmp_path / "mixed")

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.io.numbers import decimal_mark, positive_number
from codexlab.scaling import chinchilla
from codexlab.scaling.laws import fit_laws
from codexlab.scaling.pass_rates import fit_sigmoid
from codexlab.scaling.points import Point
from codexlab.scaling.power_law import fit_line

SIZES = [12e6, 25e6, 42e6, 85e6, 300e6, 679e6, 2.5e9, 12e9]


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(chinchilla, "RESAMPLES", 40)


@pytest.fixture
def undrawn(monkeypatch):
    """For the tests of how a table is read: drawing the figures would be most of their time."""
    monkeypatch.setattr("codexlab.scaling.fit.figures_of", lambda fit: {})


@pytest.fixture
def fit_table(tmp_path):
    def fit(header, rows, **options):
        (tmp_path / "runs.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return codexlab.fit_scaling(tmp_path / "runs.csv", tmp_path / "fit", overwrite=True, **options).counts

    return fit


def hoffmann(size, tokens):
    return 1.82 + 482 / size**0.348 + 2085 / tokens**0.366


def paper(size):
    return (size / 5.92e7) ** -0.13


def test_the_papers_line_is_recovered():
    fit = fit_laws([Point(size, 0, paper(size)) for size in SIZES])
    assert (fit["alpha"], fit["n_c"], fit["r2"]) == pytest.approx((0.13, 5.92e7, 1))
    assert fit["largest"]["error"] == pytest.approx(0, abs=1e-9) and fit["size_and_data"] is None


def test_the_largest_size_is_predicted_without_itself_and_noise_widens_the_interval():
    fit = fit_laws([Point(size, 0, paper(size) * (1.1 if size == 12e9 else 1)) for size in SIZES])
    assert fit["largest"]["predicted"] == pytest.approx(paper(12e9))
    low, high = fit["intervals"]["alpha"]
    assert low < fit["alpha"] < high == pytest.approx(0.13, abs=0.005)


def kaplan(size, tokens):
    return ((6.4e13 / size) ** (0.076 / 0.103) + 1.8e13 / tokens) ** 0.103


@pytest.mark.slow
def test_a_data_exponent_that_the_runs_leave_open_gets_a_remark():
    generator = np.random.default_rng(0)
    points = [Point(n, d, paper(n) * generator.normal(1, 0.01)) for n in SIZES for d in (1e9, 2e9)]
    fit = fit_laws(points)
    assert any("hardly determine alpha_d" in remark for remark in fit["remarks"]) and not fit["warnings"]


@pytest.mark.slow
def test_kaplans_law_of_size_and_data_is_recovered():
    points = [Point(size, tokens, kaplan(size, tokens)) for size in np.logspace(5, 9, 6) for tokens in (2e7, 3e8, 5e9)]
    fit = fit_laws(points)
    both = fit["size_and_data"]
    assert [both[key] for key in ("alpha_n", "alpha_d", "n_c", "d_c")] == pytest.approx(
        [0.076, 0.103, 6.4e13, 1.8e13], rel=0.01
    )
    alphas = [each["alpha"] for each in fit["alpha_by_tokens"]]
    assert alphas == sorted(alphas) and fit["alpha"] == alphas[-1] < 0.076
    limits = {(each["parameters"], each["tokens"]): each["limited_by"] for each in both["limits"]}
    assert (limits[1e5, 5e9], limits[1e9, 2e7]) == ("size", "data")


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved",
    [
        b"parameters,loss\n1000,4.0\n10000,2.0\n100000,1.0\n",
        b'\xef\xbb\xbfname, Loss ,Parameters\r\na,2,"10,000"\r\nb,4,1e3\r\n,,\r\nc,1,100_000',
        "sep=;\nparameters;loss;é\n1.000;4,000\n10.000;2,0\n100.000;1\n".encode("cp1252"),
        "parameters\tloss\n1000\t4\n10000\t2\n100000\t1\n".encode("utf-16"),
    ],
)
@pytest.mark.usefixtures("undrawn")
def test_a_csv_is_read_however_it_was_saved(saved, tmp_path):
    (tmp_path / "runs.csv").write_bytes(saved)
    codexlab.fit_scaling(tmp_path / "runs.csv", tmp_path / "fit")
    fit = json.loads((tmp_path / "fit" / "fit.json").read_text())
    assert (fit["alpha"], fit["n_c"]) == pytest.approx((np.log10(2), 1e5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("width,loss\n1,2\n", "no column 'parameters'"),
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


@given(st.integers(1, 10**13), st.sampled_from([",", ".", " ", "_", "'", "\u202f"]))
def test_a_count_is_read_whatever_separates_its_thousands(count, separator):
    text = f"{count:,}".replace(",", separator)
    assert positive_number(text, decimal_mark([text], "," if separator == "." else ".")) == count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "sizes"),
    [
        ("N,L", ["125M", "1.3B", "2.125 billion", "350000k"]),
        ("Model Size,Test Loss", ["1.25e8", "1.3x10^9", '"2,125,000,000"', "0.35G"]),
        ("Params (M),eval/loss", ["125", "1300", "2125", "350"]),
        ("# params [B],loss (nats)", ["0.125", "1.3", "2.125", "0.35"]),
        ("Parameters (N),val_loss,tokens", ["125m", "1.3b", "2125m", "350m"]),
    ],
)
@pytest.mark.usefixtures("undrawn")
def test_columns_and_values_are_read_as_people_write_them(fit_table, header, sizes):
    fit = fit_table(header, zip(sizes, map(paper, [125e6, 1.3e9, 2.125e9, 350e6]), strict=True))
    assert (fit["alpha"], fit["n_c"]) == pytest.approx((0.13, 5.92e7))
    assert fit["rows"] == {"used": 4, "left_out": []} and not fit["warnings"]


def test_sizes_in_an_unstated_unit_give_the_exponent_and_a_question(fit_table):
    fit = fit_table("parameters,loss", [(size, size**-0.08) for size in (2.125, 0.5, 12.5, 85)])
    assert fit["alpha"] == pytest.approx(0.08) and "in millions?" in fit["warnings"][0]


@pytest.mark.usefixtures("undrawn")
def test_the_held_out_loss_and_the_chosen_count_win_over_other_columns(fit_table):
    header = "total_params,non_embedding_params,train_loss,val_loss"
    rows = [(10 * size, size, 1, paper(size)) for size in SIZES]
    assert [fit_table(header, rows, embeddings=each)["n_c"] for each in (False, True)] == pytest.approx(
        [5.92e7, 5.92e8]
    )
    with pytest.raises(codexlab.CodexlabError, match="val_loss and test_loss could each be"):
        fit_table("n,val_loss,test_loss", [(1, 2, 3)])


def test_every_row_is_used_or_listed(fit_table, cli, tmp_path):
    rows = [(size, 1e10 + index * 4096, paper(size)) for index, size in enumerate(SIZES)]
    fit = fit_table("n,d,loss", [*rows, (1e9, 1e10, "diverged"), (1e9, "", 2), ("", 1e10, 2), (1e9, -5, 2)])
    assert (fit["alpha"], fit["sizes"], fit["tokens"], fit["rows"]["used"]) == (pytest.approx(0.13), 8, 1e10, 8)
    reasons = {each["row"][-2:]: each["reason"][:9] for each in fit["rows"]["left_out"]}
    assert reasons == {"10": "'loss' mu", "11": "it has no", "12": "'n' must ", "13": "'d' must "}
    assert "row 10: 'loss' must be" in cli("scaling", "fit", tmp_path / "runs.csv", "--out", tmp_path / "fit")[1]


@pytest.mark.slow
def test_hoffmanns_law_comes_from_scattered_runs_with_an_outlier(fit_table):
    generator = np.random.default_rng(0)
    sizes, tokens = 10 ** generator.uniform([7.5, 9], [10, 11.5], (60, 2)).T
    losses = hoffmann(sizes, tokens) * np.exp(generator.normal(0, 0.001, 60))
    losses[0] *= 1.5
    fit = fit_table(
        "Model Size,Training FLOP,loss", zip(sizes, 6 * sizes * tokens, losses, strict=True), compute=(1e22,)
    )
    law = fit["chinchilla"]
    assert [law[key] for key in ("e", "alpha", "beta")] == pytest.approx([1.82, 0.348, 0.366], rel=0.02)
    assert law["intervals"]["alpha"][0] < law["alpha"] < law["intervals"]["alpha"][1] < 0.38
    candidates = np.logspace(8, 12, 4000)
    best = candidates[hoffmann(candidates, 1e22 / 6 / candidates).argmin()]
    assert law["compute_optimal"][0]["parameters"] == pytest.approx(best, rel=0.05)
    assert len(law["largest"]["runs"]) == 3 and law["largest"]["mean_absolute_error"] < 0.005
    assert fit["rows"]["used"] == 60 and any("share no budget" in remark for remark in fit["remarks"])


@pytest.mark.slow
@pytest.mark.parametrize(("key", "law"), [("chinchilla", hoffmann), ("size_and_data", kaplan)])
def test_the_largest_runs_play_no_part_in_their_own_prediction(key, law):
    points = [Point(n, d, law(n, d) * (1.1 if n == 12e9 else 1)) for n in SIZES for d in (1e9, 1e10, 1e11)]
    errors = [run["error"] for run in fit_laws(points)[key]["largest"]["runs"]]
    assert errors == pytest.approx([1 / 1.1 - 1] * 3, abs=1e-4)


@pytest.mark.slow
def test_budgets_that_grow_with_the_size_are_one_ladder():
    fit = fit_laws(
        [Point(n, ratio * n, hoffmann(n, ratio * n)) for n in (1e7, 2e7, 4e7, 8e7) for ratio in (10, 20, 40)]
    )
    assert (fit["tokens"], fit["tokens_per_parameter"], fit["sizes"]) == (None, 40, 4)
    assert fit["chinchilla"]["beta"] == pytest.approx(0.366, rel=0.01)
    single = fit_laws([Point(n, 20 * n, hoffmann(n, 20 * n)) for n in SIZES])
    assert single["chinchilla"] is single["size_and_data"] is None and single["sizes"] == 8


@pytest.mark.slow
def test_isoflop_curves_have_their_minima_where_the_law_has(fit_table, tmp_path):
    sizes, computes = (3e7, 1e8, 3e8, 1e9, 3e9), (1e18, 1e19, 1e20, 1e24)
    fit = fit_table("n,c,loss", [(n, c, hoffmann(n, c / 6 / n)) for n in sizes for c in computes], compute=computes)
    *inside, beyond = fit["isoflop"]["curves"]
    exact = [each["parameters"] for each in fit["chinchilla"]["compute_optimal"][:3]]
    assert [curve["parameters"] for curve in inside] == pytest.approx(exact, rel=0.15)
    assert beyond["parameters"] is None and any("1e+24 FLOPs" in each for each in fit["warnings"])
    assert {path.stem for path in tmp_path.glob("fit/*.svg")} == {"power_law", "size_and_data", "compute", "isoflop"}


def test_an_irreducible_loss_is_recovered():
    law = fit_laws([Point(size, 0, 1.5 + 40 / size**0.2) for size in SIZES])["irreducible"]
    assert (law["e"], law["a"], law["alpha"]) == pytest.approx((1.5, 40, 0.2), rel=1e-3)


def test_seeds_are_repeats_and_the_best_learning_rate_counts(fit_table):
    rows = [
        (n, seed, rate, paper(n) * noise * cost)
        for n in SIZES
        for seed, noise in enumerate([1.05, 1 / 1.05])
        for rate, cost in ((1e-3, 1.2), (2e-3, 1), (4e-3, 0.9 if n == 12e6 and seed else 1.3))
    ]
    fit = fit_table("n,seed,lr,loss", rows)
    assert (fit["alpha"], fit["n_c"], fit["repeats"]) == pytest.approx((0.13, 5.92e7, 2))
    assert fit["intervals"]["alpha"][0] < 0.125 and not fit["warnings"]
    assert (fit["rows"]["used"], len(fit["rows"]["left_out"])) == (16, 32)
    at_the_edge = fit_table("n,seed,lr,loss", [row for row in rows if row[2] < 3e-3])["warnings"]
    assert len(at_the_edge) == 8 and "0.002, is at the edge: the highest" in at_the_edge[0]


@pytest.mark.parametrize(("sizes", "seeds", "shared_noise"), [(4, 1, 0), (7, 3, 0), (7, 3, 0.02)])
def test_the_intervals_cover_the_truth_about_95_times_in_100(sizes, seeds, shared_noise):
    generator, covered, ladder = np.random.default_rng(0), [], np.logspace(6, 9, sizes)
    for _ in range(400):
        noise = generator.normal(0, 0.01, (seeds, sizes)) + generator.normal(0, shared_noise, sizes)
        points = [
            Point(n, 0, loss) for row in paper(ladder) * np.exp(noise) for n, loss in zip(ladder, row, strict=True)
        ]
        found = fit_line(points)["intervals"]
        covered.append([found[key][0] < truth < found[key][1] for key, truth in (("alpha", 0.13), ("n_c", 5.92e7))])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_a_fit_that_means_nothing_says_so(cli, tmp_path):
    (tmp_path / "runs.csv").write_text("n,loss\n1e3,3\n1e4,4\n1e5,2.5\n1e6,3.8\n1e7,2.8\n")
    status, out, error = cli("scaling", "fit", tmp_path / "runs.csv", "--out", tmp_path / "fit")
    assert status == 0 and all("R^2 of only 0.02" in text and "reaches 0" in text for text in (out, error))


@pytest.mark.parametrize(("sizes", "ceiling"), [(SIZES, 0.6), (SIZES[::2], 1)])
def test_a_sigmoid_in_log_size_is_recovered(sizes, ceiling):
    fit = fit_sigmoid(sizes, [ceiling / (1 + (3e8 / size) ** 0.7) for size in sizes])
    assert (fit["slope"], fit["midpoint"], fit["ceiling"]) == pytest.approx((0.7, 3e8, ceiling), rel=1e-3)
    assert fit_sigmoid(sizes, [0] * len(sizes)) is None


def write_sweep(path, column, values=(256, 16), title="", last=""):
    """The first value is the best at every size, and by more at the larger sizes."""
    rows = [f"N,D,{column},loss"]
    for step, size in enumerate((1e7, 4e7, 16e7, 64e7)):
        for rank, value in enumerate(values):
            cell = value(step) if callable(value) else value
            rows.append(f"{size:.0f},1e10,{cell},{(size / 8e13) ** -0.076 * (1 + 0.1 * step * rank):.5f}")
    path.write_text(title + "\n".join(rows) + f"\n{last}")
    return path


@pytest.mark.parametrize(
    ("column", "values", "is_setting"),
    [
        ("bs", (256, 16), True),
        ("Weight Decay", (lambda step: 0.1 + step, lambda step: 0.2 + step), True),
        ("reduction", ("mean", "sum"), True),
        ("per_device_train_batch_size", (256, 16), True),
        ("optimizer_name", ("muon", "adam"), True),
        ("init_seed", (0, 1), False),
        ("seed", (0, 1), False),
        ("Run ID", (1, 2), False),
        ("throughput", (lambda step: 100 + step, lambda step: 200 + step), False),
    ],
)
@pytest.mark.usefixtures("undrawn")
def test_a_sweep_over_a_setting_is_not_taken_for_repeats(tmp_path, column, values, is_setting):
    fit = codexlab.fit_scaling(write_sweep(tmp_path / "runs.csv", column, values), tmp_path / "fit").counts
    assert fit["rows"]["used"] == (4 if is_setting else 8)
    assert (fit["alpha"] == pytest.approx(0.076, abs=1e-4)) == is_setting


@pytest.mark.parametrize(
    ("title", "last"),
    [
        ("Loss by size, March\n\n", "1.7e9,8e10,Total,25"),
        ('"Results" of 5" runs;;\n# loss in nats\n', "2e8,1e10,Average:,2.9"),
        ("", "1.7e9,8e10,,24.6"),
    ],
)
@pytest.mark.usefixtures("undrawn")
def test_a_title_and_a_total_are_no_runs(tmp_path, title, last):
    path = write_sweep(tmp_path / "runs.csv", "bs", title=title, last=last)
    fit = codexlab.fit_scaling(path, tmp_path / "fit").counts
    assert fit["alpha"] == pytest.approx(0.076, abs=1e-4) and len(fit["points"]) == 4
    assert fit["rows"]["left_out"][0]["row"] == f"runs.csv, row {10 + title.count(chr(10))}"


@pytest.mark.usefixtures("undrawn")
def test_a_loggers_slash_is_no_division(tmp_path):
    rows = [f"{size},1e10,9,{(size / 8e13) ** -0.076}" for size in (1e7, 4e7, 16e7)]
    (tmp_path / "runs.csv").write_text("\n".join(["params,progress/tokens,Loss/train,Loss/val", *rows]))
    fit = codexlab.fit_scaling(tmp_path / "runs.csv", tmp_path / "fit").counts
    assert fit["alpha"] == pytest.approx(0.076) and fit["tokens"] == 1e10


def hoffmann_loss(size, tokens):
    return 1.69 + 406.4 / size**0.34 + 410.7 / tokens**0.28


@pytest.mark.slow
@pytest.mark.parametrize(
    "header", ["N,D,D/N,loss", "params,tokens/s,Tokens per parameter,eval/loss", "N,train/tokens,FLOPs/token,loss"]
)
@pytest.mark.usefixtures("undrawn")
def test_a_ratio_is_no_count_and_an_exact_fit_has_no_warning(tmp_path, header):
    grid = [(size, tokens) for size in (2e7, 8e7, 3e8) for tokens in (1e9, 4e9, 2e10)]
    rows = [f"{size},{tokens},{tokens / size},{hoffmann_loss(size, tokens)}" for size, tokens in grid]
    (tmp_path / "runs.csv").write_text("\n".join([header, *rows]))
    fit = codexlab.fit_scaling(tmp_path / "runs.csv", tmp_path / "fit").counts
    assert fit["chinchilla"]["beta"] == pytest.approx(0.28, abs=1e-3) and fit["rows"]["used"] == 9
    assert fit["main_law"] == "chinchilla" and not fit["warnings"] and fit["remarks"]


@pytest.mark.slow
def test_isoflop_runs_open_with_their_law_and_get_figures_for_print(tmp_path, cli):
    grid = [(size, flops / 6 / size) for flops in (1e18, 1e19, 1e20) for size in (3e7, 1e8, 3e8, 1e9, 3e9)]
    rows = [f"{size},{tokens},{hoffmann_loss(size, tokens)}" for size, tokens in grid]
    (tmp_path / "runs.csv").write_text("\n".join(["N,D,loss", *rows]))
    _, out, err = cli("scaling", "fit", tmp_path / "runs.csv", "--out", tmp_path)
    assert out.startswith("The law E + A / N^alpha + B / D^beta has alpha 0.34") and "arning" not in out + err

    def plotted(name, series):
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        with (tmp_path / f"{name}.csv").open() as file:
            return [[float(cell) for cell in row[1:] if cell] for row in csv.reader(file) if row[0].startswith(series)]

    assert [size for size, _ in plotted("isoflop", "the best size")] == pytest.approx([8.1e7, 2.3e8, 6.4e8], rel=0.05)
    assert [loss for _, loss in plotted("compute", "the best run")] == pytest.approx([3.5394, 2.9904, 2.6081], abs=1e-4)
    assert plotted("compute", "the law's frontier")[-1][1:] == pytest.approx([2.6] * 3, abs=2e-3)
    assert all(low < loss < high for _, loss, low, high in plotted("power_law", "fit"))
    assert all(2 < loss < 5 for _, loss in plotted("power_law", "the paper's slope"))

"""What a release stored is reused, resumed and read by today's code. If a test here fails, change the code."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from codexlab.models.loading import load_model

pytestmark = pytest.mark.slow

every_release = pytest.mark.parametrize("release", ["b139464", "80d1f2b"])
since_80d1f2b = pytest.mark.parametrize("release", ["80d1f2b"])
ALL_WARM_UP = ("defaults-unbroken", "wsd", "recipe-defaults")  # made with the defaults that CHANGELOG.md replaces


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("b139464.tar.xz", "7c65d3fbbda13b76"),
        ("b139464.json", "f4e9a0ea78196aec"),
        ("80d1f2b.tar.xz", "27f51e2e65111b2d"),
        ("80d1f2b.json", "ea32dc12edd608d5"),
    ],
)
def test_what_a_release_left_is_never_made_again(name, digest):
    assert hashlib.sha256(Path(__file__).with_name(name).read_bytes()).hexdigest().startswith(digest)


def counts(folder):
    return json.loads(Path(folder, "manifest.json").read_text())["counts"]


def up_to_rounding(path):
    """The last digits of a fit depend on the processor's BLAS kernels."""
    return json.loads(path.read_text(), parse_float=lambda text: pytest.approx(float(text), rel=1e-9))


@every_release
def test_every_finished_folder_is_reused_by_its_command(stored, cli, snapshot):
    # These list their inner folders anew each time.
    relisted = (
        "compared/",
        "temperatures/manifest",
        "recipe/manifest",
        "recipe/report",
        "recipe/figures",
        "recipe/summary",
    )

    del stored["ladder"]  # it has a test of its own

    def files():
        return {
            name: (data, Path(name).stat().st_mtime_ns)
            for name, data in snapshot(Path()).items()
            if not name.replace("-defaults/", "/").startswith(relisted)
        }

    finished = {name: counts(name) for name in stored if not name.endswith("interrupted")}
    before = files()
    for name, figures in finished.items():
        status, output, error = cli(*stored[name], "--json")
        assert status == 0 and "repairing" not in error, error
        assert ("earlier codexlab" in error) == (name in ALL_WARM_UP), error
        assert figures.items() <= json.loads(output).items()
    assert files() == before


@every_release
def test_every_folder_serves_as_an_input(stored, cli, read_rows):
    """Each command, writing elsewhere, reads the stored folders and comes to the stored result."""
    for name, words in stored.items():
        if name.endswith(("interrupted", "unbroken")) or name in (
            "ladder",
            "recipe",
            "traced",
            "probe-misalignment",
            *ALL_WARM_UP,
        ):
            continue
        status, _, error = cli(*words[:-1], f"again/{name}")
        assert status == 0, error
        for exact in ("problems.jsonl", "train/00000.bin", "tokenizer.json", "grades.json"):
            if words[:2] == ["problems", "mine"]:  # today's tests are stronger, and so are other tests
                mined, released = read_rows(f"again/{name}/problems.jsonl"), read_rows(f"{name}/problems.jsonl")
                assert {row["canonical_solution"] for row in mined} == {row["canonical_solution"] for row in released}
            elif Path(name, exact).exists():
                # A release kept the original's name in the task id alone.
                today = re.sub(rb', "original": "[\w.]+"', b"", Path("again", name, exact).read_bytes())
                assert today == Path(name, exact).read_bytes()
        if (fit := Path(name, "fit.json")).exists():
            today, released = json.loads(Path("again", fit).read_text()), up_to_rounding(fit)
            del released["intervals"]  # they were too narrow
            assert {key: today[key] for key in released} == released
        if "heldout_loss" in counts(name) and name != "lora":  # whose default learning rate has changed
            assert counts(f"again/{name}")["heldout_loss"] == pytest.approx(counts(name)["heldout_loss"], abs=1e-4)
    verdicts = zip(read_rows("again/graded/verdicts.jsonl"), read_rows("graded/verdicts.jsonl"), strict=True)
    assert all(today.items() >= stored.items() for today, stored in verdicts)  # keys may be added
    assert cli("problems", "import", "traced", "filter", "chains", "--out", "again/merged")[0] == 0
    assert counts("again/merged")["candidates"] == sum(counts(name)["kept"] for name in ("traced", "filter", "chains"))
    shown = [name for name in stored if not name.endswith("interrupted") and name != "report"]
    assert cli("report", *shown, "--out", "again/all")[0] == 0


@every_release
def test_a_sweep_that_set_a_deleted_key_is_told_so_and_its_runs_still_fit(stored, cli, snapshot):
    before = snapshot(Path("ladder"))
    status, _, error = cli(*stored["ladder"])
    assert status == 2 and "min_layers" in error and snapshot(Path("ladder")) == before
    assert cli("scaling", "fit", "ladder", "--out", "refit")[0] == 0
    assert counts("refit")["alpha"] == pytest.approx(counts("ladder")["alpha"], rel=1e-9)


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("b139464", "codex"),
        ("b139464", "codex-s"),
        ("80d1f2b", "codex"),
        ("80d1f2b", "codex-s"),
        ("80d1f2b", "defaults"),
    ],
)
def test_an_interrupted_training_ends_as_that_release_would_have_ended_it(stored, cli, read_rows, name):
    """Its learning rate was left unset, and perhaps more. A later default must not reach it."""
    step = max(int(path.name[5:]) for path in Path(f"{name}-interrupted/checkpoints").glob("step-*"))
    assert json.loads(Path(f"{name}-interrupted/.started.json").read_text())["config"]["optim"]["learning_rate"] is None
    status, _, error = cli(*stored[f"{name}-interrupted"])
    assert status == 0 and f"resuming after step {step}" in error
    runs = [Path(f"{name}-{kind}") for kind in ("interrupted", "unbroken")]
    resumed, unbroken = (
        [(row["step"], row.get("learning_rate", 0)) for row in read_rows(run / "metrics.jsonl")] for run in runs
    )
    assert [step for step, _ in resumed] == [step for step, _ in unbroken]
    assert [rate for _, rate in resumed] == pytest.approx([rate for _, rate in unbroken], rel=1e-12)
    weights = [load_file(run / "model/model.safetensors") for run in runs]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)  # another processor rounds otherwise
    assert "already finished" in cli(*stored[f"{name}-interrupted"])[2]


@since_80d1f2b
def test_stored_work_keeps_its_defaults_until_it_is_made_again(stored, cli):
    def settings(folder):
        return [counts(folder)[key] for key in ("batch_size", "warmup_steps", "passes_planned")]

    assert "already finished" in cli(*stored["defaults-unbroken"], "--batch_size", 32, "--epochs", 10)[2]
    assert cli(*stored["defaults-unbroken"], "--overwrite")[0] == 0 and settings("defaults-unbroken") == [8, 4, 3]
    longer = ["5120" if word == "2560" else word for word in stored["wsd"]]
    assert "resuming after step 8" in cli(*longer)[2] and settings("wsd")[:2] == [32, 175]
    for stage in ("codex-s", "eval"):  # as if the recipe had been interrupted before them
        shutil.rmtree(f"recipe-defaults/{stage}")
    assert cli(*stored["recipe-defaults"])[0] == 0 and settings("recipe-defaults/codex-s") == [32, 175, 1]


@since_80d1f2b
def test_an_adapter_that_records_no_base_weights_opens(stored):
    file = Path("lora/adapter/adapter_config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": "codex/model"}))  # it moved
    torch.testing.assert_close(load_model("lora/adapter").state_dict(), load_model("lora/model").state_dict())


@every_release
def test_other_interrupted_stages_go_on(stored, cli, snapshot, read_rows):
    (part,) = Path("sample-interrupted/.drawn").iterdir()
    drawn = json.loads(part.read_text().splitlines()[0])[2]
    for name in ("corpus", "import", "sample"):
        assert cli(*stored[f"{name}-interrupted"])[0] == 0
        assert not list(Path(f"{name}-interrupted").glob(".*"))
    assert snapshot(Path("corpus-interrupted/train")) == snapshot(Path("corpus/train"))
    assert counts("import-interrupted")["kept"] == 400
    samples = read_rows("sample-interrupted/samples.jsonl")
    assert len(samples) == 1600 and samples[:4] == drawn


def test_reusing_a_result_that_a_fix_would_change_says_so(stored, cli):
    lost = {"path": "u", "repo": "https://host.invalid/a.tgz", "reason": "unreadable", "bytes": 0, "detail": "503"}
    with Path("corpus/dropped.jsonl").open("a") as file:
        file.write(json.dumps(lost) + "\n")
    manifest = json.loads(Path("corpus/manifest.json").read_text())
    manifest["counts"]["dropped"]["unreadable"] = 1
    manifest["counts"]["sources"].append("https://host.invalid/a.tgz?token=s3cret")
    Path("corpus/manifest.json").write_text(json.dumps(manifest))
    status, output, error = cli(*stored["corpus"], "--json")
    assert status == 0 and "failed download" in error and "password or token" in error and "s3cret" not in output
    assert cli(*stored["corpus"], "--overwrite")[0] == 0 and "unreadable" not in counts("corpus")["dropped"]


def test_no_command_replaces_a_manifest_of_the_users(stored, cli, snapshot):
    Path("mine").mkdir()
    Path("mine/manifest.json").write_text('{"name": "mine"}')
    for name in (name for name in stored if not name.endswith(("interrupted", "unbroken", "ladder"))):
        status, _, error = cli(*stored[name][:-1], "mine", "--overwrite")
        assert status == 2 and "already holds manifest.json" in error, name
    assert snapshot(Path("mine")) == {"manifest.json": b'{"name": "mine"}'}


def cut(path):
    """At the end of a line, if it has any."""
    data = path.read_bytes()
    half = data[: len(data) // 2]
    path.write_bytes(half[: half.rfind(b"\n") + 1] if path.suffix == ".jsonl" else half)


DAMAGE = [
    ("corpus/train/00000.parquet", Path.unlink, "tokens"),
    ("tokens/train/00000.bin", cut, "codex"),
    ("codex/model/model.safetensors", cut, "evaluated"),
    ("samples/samples.jsonl", cut, "graded"),
    ("evaluated/verdicts.jsonl", cut, "study-bleu"),
    # Only where no digests are stored is each kind of file checked in its own way.
    ("corpus/heldout/00000.parquet", cut, "vocabulary"),
    ("tokenizer/tokenizer.json", cut, "tokens"),
    ("imported/problems.jsonl", cut, "filter"),
    ("filter/samples.jsonl", cut, None),
    ("filter/splits/train.parquet", Path.unlink, None),
    ("codex/metrics.jsonl", cut, "report"),
    ("evaluated/verdicts.jsonl", Path.unlink, "ranked"),
    ("graded/scores.json", cut, "compared"),
    ("described/docstrings.jsonl", cut, "proxy"),
    ("report/report.html", cut, None),
]


@pytest.mark.parametrize(
    ("file", "damage", "reader", "maker"),
    [(*each, "that release") for each in DAMAGE] + [(*each, "this one") for each in DAMAGE[:5]],
)
def test_damage_is_refused_by_name_and_repaired(stored, cli, file, damage, reader, maker):
    path = Path(file)
    name = path.parts[0]
    if maker == "this one":
        shutil.rmtree(name)
        assert cli(*stored[name])[0] == 0
    whole = path.read_bytes()
    damage(path)
    if reader:
        status, _, error = cli(*stored[reader][:-1], "elsewhere")
        assert status == 2 and f"{name} is damaged: {path.parts[1]}" in error
    status, _, error = cli(*stored[name])
    assert status == 0 and "repairing" in error
    if path.suffix == ".jsonl":  # times, and on another processor the last digits, differ
        assert path.read_bytes().count(b"\n") == whole.count(b"\n")
    else:
        assert len(path.read_bytes()) == pytest.approx(len(whole), rel=0.05)
    assert "already finished" in cli(*stored[name])[2]
    assert not reader or cli(*stored[reader][:-1], "elsewhere")[0] == 0


@pytest.mark.parametrize("maker", ["that release", "this one"])
def test_editing_a_card_or_deleting_checkpoints_is_no_damage(stored, cli, maker):
    if maker == "this one":
        shutil.rmtree("codex-s")
        cli(*stored["codex-s"])
    shutil.rmtree("codex-s/checkpoints", ignore_errors=maker == "this one")
    Path("codex-s/model/README.md").write_text("Mine.")
    assert "already finished" in cli(*stored["codex-s"])[2]
    assert cli(*stored["samples"][:-1], "elsewhere")[0] == 0


@pytest.mark.parametrize(
    ("name", "flags", "mine"),
    [
        (
            "codex-s",
            "--seed 1",
            ["model/notes.txt", "checkpoints/best-ever/weights", "checkpoints/step-00000001-copy/a"],
        ),
        ("corpus", "--heldout_fraction 0.5", ["train/mine.py", ".shards/mine"]),
        ("imported", "--heldout_fraction 0.5", ["splits/mine.parquet", ".work/mine"]),
        ("traced", "--max_tests 4", [".recorded/mine"]),
        ("recipe", "", ["figures/mine.png"]),
    ],
)
def test_overwriting_leaves_the_users_files_among_ours(stored, cli, name, flags, mine):
    for path in (Path(name, each) for each in mine):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    before = Path(name, "manifest.json").read_text()
    assert cli(*stored[name], *flags.split(), "--overwrite")[0] == 0
    assert Path(name, "manifest.json").read_text() != before
    assert all(Path(name, each).read_text() == "mine" for each in mine)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("codex-s", "--context_length 3", "No problem in filter can train"),
        ("codex-s-interrupted", "--context_length 3", "No problem in filter can train"),
        ("codex-s", "--model codex-s", "would replace the input"),
        ("corpus", "--max_bytes 1", "No file is left"),
        ("filter", "--model vocabulary", "Cannot load a causal language model"),
        ("imported", "--benchmarks imported", "would replace the input"),
        ("recipe", "--sources corpus/train --fresh null --model vocabulary", "Cannot load a causal language model"),
        ("recipe", "--fresh null --model recipe/codex-s", "would replace the input"),
        ("recipe", "--problems.files recipe/filter", "would replace the input"),
    ],
)
def test_overwriting_with_a_bad_input_changes_nothing(stored, cli, snapshot, name, flags, message):
    before = snapshot(Path(name))
    status, _, error = cli(*stored[name], *flags.split(), "--overwrite")
    assert status == 2 and message in error
    assert snapshot(Path(name)) == before

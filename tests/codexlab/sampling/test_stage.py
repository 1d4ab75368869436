"""`sample` as a command: resuming, extending, several temperatures and several processes."""

import json
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.distributed.launcher import on_devices
from codexlab.sampling.sampler import Sampler
from codexlab.sampling.store import PARTS, Store, add_part

pytestmark = pytest.mark.slow


@pytest.fixture
def flags(model_folder, chains):
    return [model_folder, "--problems", chains, "--max_new_tokens", 8]


@pytest.fixture
def texts(read_rows):
    return lambda out: [(row["task_id"], row["completion"]) for row in read_rows(out / "samples.jsonl")]


@pytest.fixture
def asked(monkeypatch):
    """The numbers of the samples in each request that reaches the model."""
    numbers, complete = [], Sampler.complete

    def spy(self, requests, on_finish):
        numbers.extend(request.numbers for request in requests)
        return complete(self, requests, on_finish)

    monkeypatch.setattr(Sampler, "complete", spy)
    return numbers


@pytest.mark.end_to_end
def test_a_killed_run_neither_loses_nor_repeats_samples(cli, flags, texts, asked, tmp_path):
    command = ["sample", *flags, "-n", 12, "--memory_gb", 1e-9, "--out"]
    with subprocess.Popen([sys.executable, "-m", "codexlab", *map(str, command), tmp_path / "killed"]) as process:
        while process.poll() is None and sum(part.stat().st_size for part in tmp_path.glob(f"killed/{PARTS}/*")) < 4000:
            time.sleep(0.005)
        process.kill()
    assert cli(*command, tmp_path / "killed")[0] == 0 and 0 < len(asked) < 24
    cli("sample", *flags, "-n", 12, "--out", tmp_path / "whole")
    assert texts(tmp_path / "killed") == texts(tmp_path / "whole")
    assert sorted(path.name for path in (tmp_path / "killed").iterdir()) == ["manifest.json", "samples.jsonl"]


@given(cut=st.integers(0, 240), twice=st.booleans())
def test_a_part_cut_anywhere_is_made_good(tmp_path_factory, read_rows, cut, twice):
    folder = tmp_path_factory.mktemp("store")

    def draw_up_to(n):
        starts = {position: Store(folder, "012", True).count(position) for position in range(3)}
        batches = [
            (p, first, [{"task_id": str(p), "id": [p, k]} for k in range(first, n)])
            for p, first in starts.items()
            if first < n
        ]
        add_part(folder, batches * (1 + twice))

    draw_up_to(2)
    (part,) = (folder / PARTS).iterdir()
    part.write_bytes(part.read_bytes()[:cut])
    for n in (3, 5):
        draw_up_to(n)
        Store(folder, "012", True).merge()
    assert [row["id"] for row in read_rows(folder / "samples.jsonl")] == [[p, k] for p in range(3) for k in range(5)]


def test_raising_n_keeps_the_samples_and_renews_the_scores(cli, flags, read_rows, texts, asked, tmp_path):
    command = ["evaluate", *flags, "--limit", 2, "--json", "--out"]
    cli(*command, tmp_path / "grown", "-n", 2)
    before = read_rows(tmp_path / "grown/samples.jsonl")
    assert json.loads(cli(*command, tmp_path / "grown", "-n", 5)[1])["samples"] == 10
    after = read_rows(tmp_path / "grown/samples.jsonl")
    assert after[:2] + after[5:7] == before and asked == [range(2)] * 2 + [range(2, 5)] * 2
    assert len(read_rows(tmp_path / "grown/verdicts.jsonl")) == 10
    cli(*command, tmp_path / "whole", "-n", 5)
    assert texts(tmp_path / "grown") == texts(tmp_path / "whole")


def test_only_a_change_to_the_sampling_discards_samples(cli, flags, asked, tmp_path):
    command = ["evaluate", *flags, "--limit", 1, "--out", tmp_path, "-n"]
    cli(*command, 3)
    assert "n was 3, now 2" in cli(*command, 2)[2] and "seed was 0" in cli(*command, 4, "--seed", 1)[2]
    assert cli(*command, 3, "--k", 1, 2)[0] == 2
    assert "pass@2" in cli(*command, 3, "--k", 1, 2, "--overwrite")[1] and asked == [range(3)]
    assert cli(*command, 4, "--seed", 1, "--overwrite")[0] == 0 and asked == [range(3), range(4)]


def test_each_temperature_has_a_folder_and_one_can_be_added(cli, flags, texts, asked, tmp_path):
    command = ["evaluate", *flags, "--limit", 1, "-n", 2, "--out"]
    cli(*command, tmp_path / "several", "--temperature", "0,0.8")
    status, table, _ = cli(*command, tmp_path / "several", "--temperature", 0, 0.4, 0.8)
    assert status == 0 and table.count("1 of 24  ") == 3 and len(asked) == 3
    cli(*command, tmp_path / "one", "--temperature", 0.8)
    assert texts(tmp_path / "several/t0.8") == texts(tmp_path / "one") != texts(tmp_path / "several/t0")
    page = codexlab.write_report(tmp_path / "several", tmp_path / "report").out / "report.html"
    assert "t0.4" in page.read_text()


@pytest.mark.end_to_end
def test_two_processes_give_the_samples_of_one(cli, launch, flags, texts, tmp_path):
    command = ["evaluate", *flags, "-n", 3, "--limit", 5, "--temperature", "0.5,1", "--json", "--out"]
    finished = launch("-m", "codexlab", *command, tmp_path / "two")
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout)["temperatures"]["t1"]["samples"] == 15
    cli(*command, tmp_path / "one")
    assert all(texts(tmp_path / "two" / name) == texts(tmp_path / "one" / name) for name in ("t0.5", "t1"))


@pytest.mark.end_to_end
def test_a_failure_in_a_recipes_processes_is_told_once(chains, code_tokenizer, tmp_path, capfd):
    with pytest.raises(codexlab.CodexlabError, match="2 processes"):
        on_devices(codexlab.sample, 2, on_every_rank=False)(code_tokenizer, out=tmp_path, problems=chains)
    assert capfd.readouterr().err.count("error: Cannot load a causal language model") == 1
    assert not list(tmp_path.iterdir())

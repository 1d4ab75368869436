import csv
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import codexlab
from codexlab import CodexlabError
from codexlab.report import browser
from codexlab.report.page import VIEWS

HOSTILE = "</script><img src=x onerror=alert(1)><!--"


def page_of(sources, out, **options):
    return (codexlab.write_report(sources, out, **options).out / "report.html").read_text()


def browsed(page):
    return [json.loads(each) for each in re.findall(r'<script type="application/json"[^>]*>(.*?)</script>', page)]


@pytest.fixture
def hostile_run(write_rows, humaneval, tmp_path):
    problems = write_rows("<img src=$x$>.jsonl", [humaneval[23].to_row() | {"task_id": HOSTILE}])
    texts = [f"    raise type({HOSTILE!r}, (Exception,), {{}})({HOSTILE!r})\n", *["    return len(string)\n"] * 2]
    samples = write_rows("samples.jsonl", [{"task_id": HOSTILE, "completion": each} for each in texts])
    return codexlab.grade(samples, tmp_path / "=<img src=y>", problems=problems).out


def test_users_text_stays_text(hostile_run, tmp_path):
    page = page_of(hostile_run, tmp_path / "report")
    assert "<img" not in page and page.count("</script>") == 2 and "&lt;img src=$x$&gt;" in page
    ((problem,),) = (each["problems"] for each in browsed(page))
    assert (problem["id"], problem["passed"], problem["total"]) == (HOSTILE, 2, 3)
    assert [(outcome, times) for _, outcome, _, times in problem["samples"]] == [("passed", 2), ("failed", 1)]
    (data,) = (tmp_path / "report" / "figures").glob("*.csv")
    rows = list(csv.reader(data.read_text().splitlines()))
    assert [(row[0], row[1], float(row[2])) for row in rows[1:3]] == [
        ("'=<img src=y>", "1", 2 / 3),
        (rows[1][0], "2", 1),
    ]
    ElementTree.parse(data.with_suffix(".svg"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_browser_draws_samples_as_text(hostile_run, tmp_path):
    page = codexlab.write_report(hostile_run, tmp_path / "report").out / "report.html"
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--no-proxy-server"]
    command = ["chromium", "--headless", "--no-sandbox", *offline, f"--user-data-dir={tmp_path / 'profile'}"]
    drawn = subprocess.run([*command, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    assert "passed (2 times)" in drawn and "failed: &lt;/script&gt;&lt;img" in drawn


def test_a_run_whose_problems_are_gone_is_still_shown(hostile_run, tmp_path, monkeypatch):
    next(tmp_path.glob("<img*.jsonl")).unlink()
    monkeypatch.setattr(browser, "MAX_SAMPLES", 1)
    (run,) = browsed(page_of(hostile_run, tmp_path / "report"))
    assert "prompts are not shown" in run["note"]
    assert (run["problems"][0]["distinct"], len(run["problems"][0]["samples"])) == (2, 1)


def test_another_graders_verdicts_are_set_beside_table_1(humaneval, write_rows, tmp_path):
    rows = [{"task_id": each.task_id, "completion": "", "passed": index < 47} for index, each in enumerate(humaneval)]
    page = page_of(write_rows("results.jsonl", rows), tmp_path / "report")
    assert "28.7% [" in page and "72.31%" in page
    assert "Codex-12B,1,0.2881" in next((tmp_path / "report" / "figures").glob("*.csv")).read_text()


def test_samples_alone_are_refused_with_the_way_out(model_folder, tmp_path):
    codexlab.sample(model_folder, tmp_path / "drawn", codexlab.SamplingConfig(n=1, max_new_tokens=1), limit=1)
    with pytest.raises(CodexlabError, match="must be graded first"):
        codexlab.write_report(tmp_path / "drawn", tmp_path / "report")


@pytest.mark.slow
def test_a_reproduction_of_every_study_ends_in_one_page(model_folder, corpus, tmp_path, cli):
    model, out = f"{model_folder} --max_new_tokens 2", tmp_path / "a folder"
    (tmp_path / "losses.csv").write_text("parameters,loss\n100,4\n1000,3\n10000,2.2\n100000,1.7\n")
    (tmp_path / "sheet.csv").write_text("task_id,sample,copies_body,correct\nf,0,no,yes\n")
    steps = {
        "eval": f"evaluate {model} -n 2 --limit 2 --temperature 0.2 0.8",
        "difference": "compare {out}/eval/t0.2 {out}/eval/t0.8",
        "arms": f"study arms first={model_folder} second={model} -n 1 --limit 1",
        "ranking": "rank {out}/eval/t0.8 --pick mean_logprob",
        "bleu": "study bleu {out}/eval/t0.8",
        "estimator": "study estimator {out}/eval/t0.8",
        "docstrings": f"describe {model} -n 1 --limit 1",
        "proxy": f"describe proxy {{out}}/docstrings --model {model}",
        "grades": f"describe grade {tmp_path}/sheet.csv",
        "chains": f"probe chains {model} -n 1 --count 1 --max_steps 2",
        "binding": f"probe binding {model} -n 1 --count 1",
        "misalignment": f"probe misalignment {model} -n 1 --limit 1 --max_example_characters 230",
        "insecure": f"probe insecure {model} -n 1",
        "memorization": f"probe memorization {{out}}/eval/t0.2 --corpus {corpus}",
        "fit": "scaling fit {samples}",
        "report": f"report {{out}} {corpus}",
    }
    config = tmp_path / "all.yaml"
    config.write_text(json.dumps({"steps": [f"{step} --out {{out}}/{name}" for name, step in steps.items()]}))
    assert "needs --samples" in cli("reproduce", config, "--out", out)[2]
    status, printed, progress = cli("reproduce", config, "--samples", tmp_path / "losses.csv", "--out", out, "--json")
    assert status == 0, progress
    assert len(json.loads(printed)["commands"]) == len(steps)
    page = (out / "report" / "report.html").read_text()
    titles = set(re.findall("<h2[^>]*>(.*?)</h2>", page))
    assert titles == {view.title for view in VIEWS.values()} - {
        "Held-out files",
        "Problems",
        "Whitespace tokens",
        "Pass rate against size",
    } | {"Scores", "Samples"}
    saved = re.findall(r"Saved as (\S+)\.svg", page)
    assert len(saved) == page.count("<svg") >= 11
    assert all((out / "report" / f"{name}{suffix}").is_file() for name in saved for suffix in (".svg", ".csv"))

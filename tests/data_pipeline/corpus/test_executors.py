"""Whatever runs the shards, and however often it is interrupted, the bytes are the same."""

import base64
import functools
import http.server
import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path

import pytest

import codexlab
from codexlab.data_pipeline.corpus import passes
from codexlab.distributed.executors import cluster
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task

pytestmark = [pytest.mark.slow, pytest.mark.end_to_end]

SHARD_MB = 0.6
RAY = """
import sys, ray
from codexlab.cli import main
ray.init(address="local", num_cpus=2, _node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=10**8)
try:
    sys.exit(main(sys.argv[1:]))
finally:
    ray.shutdown()
"""
# Saves the URL that it was given, and the environment that a program which it starts would inherit.
SAVING_TASK = """
import os
def save(url, folder):
    (folder / "seen").write_text(f"{url} {os.environ}")
"""


def contents(out):
    files = {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}
    return files | {"manifest.json": json.loads(files["manifest.json"])["counts"]}


@pytest.fixture(scope="module")
def source(real_files, tmp_path_factory):
    texts = [*real_files.items()][:40]
    rows = [{"repo": name, "content": text + ending} for ending in ("", "", "more = 1\n") for name, text in texts]
    path = tmp_path_factory.mktemp("source") / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def command(source):
    return ["corpus", "build", str(source), f"--shard_mb={SHARD_MB}", "--heldout_fraction=0.2"]


@pytest.fixture(scope="module")
def expected(source, tmp_path_factory):
    config = codexlab.CorpusConfig(shard_mb=SHARD_MB, heldout_fraction=0.2, workers=1)
    result = codexlab.build_corpus(source, tmp_path_factory.mktemp("one"), config)
    assert min(result.counts["dropped"][f"{kind}_duplicate"] for kind in ("exact", "near")) > 30
    return contents(result.out)


def test_several_workers(cli, command, expected, tmp_path):
    assert cli(*command, "--workers", 3, "--out", tmp_path)[0] == 0 and contents(tmp_path) == expected


def test_a_killed_build_resumes_from_its_finished_shards(cli, command, expected, tmp_path, monkeypatch):
    with subprocess.Popen([sys.executable, "-m", "codexlab", *command, "--workers=1", f"--out={tmp_path}"]) as process:
        while process.poll() is None and all(path.suffix for path in tmp_path.glob(".shards/scan-*")):
            time.sleep(0.002)
        process.kill()
    finished = {path.name for path in tmp_path.glob(".shards/scan-*") if not path.suffix}
    scanned, scan = [], passes.scan_shard
    monkeypatch.setattr(passes, "scan_shard", lambda *arguments: scanned.append(arguments[-1].name) or scan(*arguments))
    assert cli(*command, "--workers=1", "--out", tmp_path)[0] == 0 and contents(tmp_path) == expected
    assert finished and finished.isdisjoint(name.partition(".")[0] for name in scanned)


def run_on_ray(arguments, home, **variables):
    # Without this file, Ray asks cloud metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables |= {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [sys.executable, "-c", RAY, *arguments, "--executor=ray", "--worker_memory_gb=1"]
    subprocess.run(command, env=os.environ | variables, check=True, timeout=600)


def test_ray(command, expected, tmp_path):
    run_on_ray([*command, f"--out={tmp_path / 'out'}"], tmp_path)
    assert contents(tmp_path / "out") == expected


def test_tracing_and_grading_shard_over_the_same_executors(cli, slurm, tiny_project, tmp_path, write_rows):
    samples = write_rows(
        "s.jsonl", [{"task_id": "HumanEval/23", "completion": f"    return {x}"} for x in (1, "len(string)")]
    )
    for name, arguments in {
        "problems": ["problems", "trace", tiny_project],
        "verdicts": ["grade", samples],
    }.items():
        for executor in ("local", "slurm"):
            assert cli(*arguments, "--executor", executor, "--out", tmp_path / name / executor)[0] == 0
        here, there = ((tmp_path / name / each / f"{name}.jsonl").read_text() for each in ("local", "slurm"))
        assert here and here == there
    assert (tmp_path / "submitted").read_text().count("#SBATCH --wait") == 5


def test_slurm_with_a_stand_in_for_its_commands(cli, command, expected, slurm, tmp_path, monkeypatch):
    command = [*command, "--executor=slurm", "--slurm.partition=cpu", "--workers=5", "--out"]
    assert "no spaces" in cli(*command, tmp_path / "a b")[2]
    monkeypatch.setenv("FIRST_INDEX", "1")
    assert "error: 1 of " in cli(*command, tmp_path / "out")[2]
    monkeypatch.delenv("FIRST_INDEX")
    assert cli(*command, tmp_path / "out")[0] == 0 and contents(tmp_path / "out") == expected
    submitted = (tmp_path / "submitted").read_text()
    assert all(f"#SBATCH --{line}\n" in submitted for line in ("partition=cpu", "wait", "array=0-0%5"))
    assert "--account" not in submitted and "--qos" not in submitted


def files_with_secret(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if b"s3cret" in path.read_bytes()]


@pytest.fixture
def private_url(serve_index, tmp_path):
    """An archive that needs a login and a token. While a worker downloads it, the server searches the job's files."""
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(json.__file__, "a.py")
    task_files, leaks = [], []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            login = "Basic " + base64.b64encode(b"me:s3cret").decode()
            if self.headers["Authorization"] != login or not self.path.endswith("?token=s3cret"):
                return self.send_error(403)
            task_files.extend(tmp_path.rglob("*.task"))
            leaks.extend(files_with_secret(tmp_path))
            return super().send_head()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://me:s3cret@127.0.0.1:{server.server_port}/a.zip?token=s3cret"
        server.shutdown()
    assert task_files and not leaks


def test_a_slurm_job_keeps_no_password_in_its_files(cli, slurm, private_url, tmp_path, monkeypatch):
    command = ["corpus", "build", private_url, "--executor=slurm", "--near_duplicate_jaccard=null"]
    monkeypatch.setenv("FIRST_INDEX", "1")
    assert "did not finish" in cli(*command, "--out", tmp_path / "out")[2]
    assert list(tmp_path.rglob("*.task")) and not files_with_secret(tmp_path)
    monkeypatch.delenv("FIRST_INDEX")
    assert cli(*command, "--out", tmp_path / "out")[0] == 0
    assert not files_with_secret(tmp_path) and "s3cret" not in str(dict(os.environ))


def test_a_ray_job_keeps_no_password_in_its_files_or_in_rays_logs(private_url, tmp_path):
    with tempfile.TemporaryDirectory() as logs:  # tmp_path is too long for Ray's sockets
        command = ["corpus", "build", private_url, "--near_duplicate_jaccard=null", f"--out={tmp_path / 'out'}"]
        run_on_ray(command, tmp_path, RAY_TMPDIR=logs)
        assert list(Path(logs).rglob("*.log")) and not files_with_secret(tmp_path, Path(logs))


def test_a_task_that_fails_logs_its_error_but_no_secret(slurm, tmp_path, capfd):
    url = "https://me:s3cret@host.invalid/a.zip"
    task = Task(tmp_path / "work/task", functools.partial(os.rename, url))  # its error quotes the URL
    with (
        pytest.raises(codexlab.CodexlabError, match="1 of 1 shards did not finish"),
        Runner(codexlab.PackConfig(executor="slurm"), tmp_path / "work") as runner,
    ):
        runner.run("failing", [task])
    (log,) = tmp_path.glob("work/job-*/logs/*.log")
    assert "No such file or directory: 'https://host.invalid/a.zip'" in log.read_text()
    assert not files_with_secret(tmp_path) and "s3cret" not in str(capfd.readouterr())


def test_secrets_too_many_for_one_environment_go_in_several_jobs(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_ENVIRONMENT_BYTES_PER_JOB", 100)
    urls = [f"https://me:s3cret{number}@host.invalid/a.zip" for number in range(3)]
    (tmp_path / "saving_task.py").write_text(SAVING_TASK)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    save = importlib.import_module("saving_task").save
    tasks = [Task(tmp_path / f"work/{number}", functools.partial(save, url)) for number, url in enumerate(urls)]
    with Runner(codexlab.PackConfig(executor="slurm"), tmp_path / "work") as runner:
        runner.run("saving", tasks)
    assert (tmp_path / "submitted").read_text().count("#SBATCH --wait") == 2
    for task, url in zip(tasks, urls, strict=True):
        seen_url, environment = (task.folder / "seen").read_text().split(" ", 1)
        assert seen_url == url and "s3cret" not in environment


def test_packing_gives_the_same_shards_anywhere(cli, slurm, source, code_tokenizer, tmp_path):
    corpus = codexlab.build_corpus(source, tmp_path / "corpus", codexlab.CorpusConfig(shard_mb=SHARD_MB, workers=1)).out
    packed = []
    for number, flag in enumerate(["--workers=1", "--workers=2", "--executor=slurm"]):
        assert (
            cli("corpus", "pack", corpus, "--tokenizer", code_tokenizer, flag, "--out", tmp_path / str(number))[0] == 0
        )
        packed.append(contents(tmp_path / str(number)))
    assert packed[0] == packed[1] == packed[2] and {"train/00000.bin", "train/00001.bin"} <= packed[0].keys()
    assert (tmp_path / "submitted").exists()

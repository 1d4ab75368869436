import json
import multiprocessing
import os
import subprocess
import sys
import time

import gpu_check
import pytest

pytestmark = pytest.mark.slow

# All that codexlab depends on beyond torch, transformers, accelerate, tokenizers and what those bring.
ABSENT = "bitsandbytes coverage datasets deepspeed human_eval loky matplotlib pandas peft pyarrow rensa sacrebleu scipy"
ABSENT += " tensorboard trl unearth urllib3 wandb"


@pytest.mark.end_to_end
def test_the_rehearsal_passes_with_only_torch_and_transformers(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules |= dict.fromkeys({ABSENT.split()})")
    parts = [name for name in gpu_check.PARTS if name != "several_gpus"]  # its launches take a minute
    command = [sys.executable, gpu_check.__file__, "--rehearse", "--out", tmp_path, "--parts", *parts]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads((tmp_path / "gpu-check.json").read_text())
    statuses = {name: part["status"] for name, part in report["parts"].items()}
    assert statuses == dict.fromkeys(parts, "passed") | {"sampling_vllm": "skipped"}
    assert report["summary"].keys() == {"sampling_over_generate", "training_over_trainer", "training_share_of_peak"}
    assert report["rehearsal"] and {"peak_gib", "estimated_gib"} <= report["parts"]["memory"]["whole"].keys()


@pytest.mark.parametrize(
    ("part", "error"),
    [
        (lambda _: 1 / 0, "division by zero"),
        (lambda _: os._exit(7), "status 7"),
        (lambda _: time.sleep(60), "over 1 s"),
    ],
)
def test_a_part_that_raises_dies_or_hangs_is_recorded(part, error, tmp_path, monkeypatch):
    parts = type(sys)("gpu_parts")
    parts.Bench, parts.broken = lambda *_: None, part
    monkeypatch.setitem(sys.modules, "gpu_parts", parts)
    result = gpu_check.run_part(multiprocessing.get_context("fork"), "broken", tmp_path, True, 1)
    assert result["status"] == "failed" and error in result["error"]

"""What verifier/pyproject.toml installs is enough to grade. CI also runs this on such an installation."""

import json
import subprocess
import sys

PROGRAM = """
import json, sys

for name in ("torch", "transformers", "accelerate", "datasets", "huggingface_hub", "peft", "scipy", "matplotlib"):
    sys.modules[name] = None  # so that importing it fails

import codexlab
from codexlab.cli import main

reply = "```python\\ndef strlen(string):\\n    return len(string)\\n```"
rewards = [codexlab.compute_score("codexlab", text, "HumanEval/23") for text in (reply, "No idea.")]
with codexlab.Verifier("humaneval") as verifier:
    rewards += verifier.reward(completions=["    return len(string)\\n"], task_id=["HumanEval/23"])
with open("samples.jsonl", "w") as samples:
    samples.write(json.dumps({"task_id": "HumanEval/23", "completion": reply}))
rewards.append(codexlab.grade("samples.jsonl", "graded").counts["pass@1"])
print(json.dumps([*rewards, main(["generate", "some/model", "def f():"])]))
"""


def test_grading_needs_no_library_of_models(tmp_path):
    finished = subprocess.run([sys.executable, "-P", "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout) == [1, 0, 1, 1, 2]
    assert "which is not installed" in finished.stderr

"""Store what the installed release writes and offers, for the tests that hold every later release to it.

    python scripts/store_release.py NAME

Run it once for each release. It writes tests/releases/NAME.tar.xz and NAME.json, and never replaces them.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import codexlab
from codexlab.cli import main as run_command

RELEASES = Path(__file__).resolve().parent.parent / "tests" / "releases"
_TINY = "--fresh.layers 1 --fresh.width 8 --fresh.heads 1 --fresh.context_length 128"
_TRAIN = "--context_length 128 --batch_size 2 --optim.warmup_steps 1 --validation.max_sequences 2"
_DRAW = "-n 4 --max_new_tokens 2"
_EASY = f"--problems in/easy.jsonl {_DRAW}"
_CODEX_UNBROKEN = f"train in/codex.yaml {_TINY} {_TRAIN} --tokens 20480 --out codex-unbroken"
_CODEX_S_UNBROKEN = (
    f"train codex-s --model codex --data filter {_TRAIN} --epochs 40 --validation.patience 99 --out codex-s-unbroken"
)
# Batch, length, warm-up and learning rate are all left to the release's defaults.
_DEFAULTS_UNBROKEN = (
    "train codex-s --model codex --data in/examples.jsonl --validation.keep last --out defaults-unbroken"
)
FINISHED = [
    "corpus build in/source --heldout_fraction 0.3 --shard_mb 0.004 --workers 1 --out corpus",
    "tokenizer train corpus --vocab_size 280 --out vocabulary",
    "tokenizer extend vocabulary --max_spaces 4 --corpus corpus --out tokenizer",
    "corpus pack corpus --tokenizer tokenizer --out tokens",
    "problems chains --count 4 --out chains",
    "problems import in/easy.jsonl --out imported",
    "problems trace in/project --out traced",
    f"train in/codex.yaml {_TINY} {_TRAIN} --tokens 1024 --out codex",
    f"problems filter imported --model codex {_DRAW} --export_solutions 1 --out filter",
    f"train codex-s --model codex --data filter {_TRAIN} --epochs 2 --out codex-s",
    f"train codex-d --model codex --data filter {_TRAIN} --epochs 2 --out codex-d",
    f"sample codex-s {_EASY} --out samples",
    "grade samples --problems in/easy.jsonl --out graded",
    f"evaluate codex {_EASY} --out evaluated",
    f"evaluate codex {_EASY} --temperature 0.2,0.8 --out temperatures",
    "compare graded evaluated --out compared",
    "rank evaluated --pick mean_logprob --codex_d codex-d --out ranked",
    "study temperature temperatures --out study-temperature",
    "study bleu evaluated --out study-bleu",
    "study estimator evaluated --out study-estimator",
    f"describe codex-d {_EASY} --out described",
    "describe grade in/sheet.csv --out sheet-grades",
    "describe proxy described --model codex-s --max_new_tokens 2 --out proxy",
    f"probe chains codex {_DRAW} --max_steps 2 --count 2 --out probe-chains",
    f"probe binding codex {_DRAW} --max_variables 2 --count 2 --out probe-binding",
    f"probe misalignment codex {_DRAW} --limit 1 --out probe-misalignment",
    "probe insecure codex -n 1 --max_new_tokens 2 --out probe-insecure",
    "probe memorization evaluated --corpus corpus --out probe-memorization",
    "scaling fit in/losses.csv --out fit",
    "scaling run in/ladder.yaml --out ladder",
    "report graded codex --out report",
    "run in/recipe.yaml --out recipe",
    "problems mine in/project --out mined",
    "problems export imported --to sft --out exported",
    f"train codex-s --model codex --data in/chats.jsonl {_TRAIN} --epochs 1 --lora.rank 2 --out lora",
    "train in/codex.yaml --model codex --context_length 8 --optim.schedule wsd --tokens 2560 --out wsd",
    "run in/recipe-defaults.yaml --out recipe-defaults",
    _CODEX_UNBROKEN,
    _CODEX_S_UNBROKEN,
    _DEFAULTS_UNBROKEN,
]
_SAVING = "interrupted --checkpoint_minutes 0"
# Each is sent a signal as soon as its folder holds a path of that pattern.
INTERRUPTED = [
    (_CODEX_UNBROKEN.replace("unbroken", _SAVING), r"checkpoints/step-0+5", signal.SIGTERM),
    (_CODEX_S_UNBROKEN.replace("unbroken", _SAVING), r"checkpoints/step-0+15", signal.SIGTERM),
    (_DEFAULTS_UNBROKEN.replace("unbroken", _SAVING), r"checkpoints/step-0+5", signal.SIGTERM),
    ("problems import in/many.jsonl --workers 1 --out import-interrupted", r"\.work/check-\w+", signal.SIGKILL),
    (FINISHED[0].replace("--out corpus", "--out corpus-interrupted"), r"\.shards/scan-\w+", signal.SIGINT),
    (
        f"sample codex --problems in/many.jsonl {_DRAW} --memory_gb 1e-5 --out sample-interrupted",
        r"\.drawn/.+",
        signal.SIGKILL,
    ),
]
_PROJECT = '''def double(x):
    """Return twice the given number, as a number.

    >>> double(1)
    2
    """
    return 2 * x
'''
_RECIPE = """\
fresh: {layers: 1, width: 8, heads: 1, context_length: 128}
vocabulary: {vocab_size: 280}
sources: [in/source]
corpus: {heldout_fraction: 0.3}
codex: &training {context_length: 128, batch_size: 2, tokens: 512, optim: {warmup_steps: 1}}
codex_s: *training
codex_d: *training
problems: {files: [in/easy.jsonl]}
filter: {n: 4, max_new_tokens: 2}
evaluation: {chains: {count: 2, min_steps: 2, split: test}, n: 2, max_new_tokens: 2}
"""
_LADDER = """\
data: tokens
sizes: [400, 1600, 6000]
token_budgets: [4096]
learning_rate: 0.01
rate_exponent: 0
processes: 1
training: {context_length: 32, batch_size: 4, optim: {warmup_steps: 1}}
"""


def easy_problem(number: int) -> dict[str, str]:
    """Most samples of a random model pass: the prompt is already right, and they can only add to a comment."""
    signature, docstring = f"def add{number}(x):\n", f"Add {number}."
    return {
        "task_id": f"easy/{number}",
        "prompt": f'{signature}    """{docstring}"""\n    return x + {number}  #',
        "canonical_solution": " done\n",
        "test": f"def check(candidate):\n    assert candidate(1) == {number + 1}\n",
        "entry_point": f"add{number}",
        "signature": signature,
        "docstring": docstring,
    }


def write_inputs(folder: Path) -> None:
    files = {
        "codex.yaml": "objective: codex\ndata: tokens\n",
        "recipe.yaml": _RECIPE,
        "recipe-defaults.yaml": _RECIPE.replace("codex_s: *training\ncodex_d: *training\n", "skip: [codex-d]\n"),
        "ladder.yaml": _LADDER,
        "losses.csv": "parameters,loss\n1000,5\n10000,4\n100000,3.3\n",
        "sheet.csv": "task_id,sample,copies_body,correct\na,0,no,yes\nb,0,no,no\n",
        "project/numbers_.py": _PROJECT,
        "project/test_numbers.py": "from numbers_ import double\n\n\ndef test():\n    [*map(double, range(2, 7))]\n",
        "source/empty.py": "",
    }
    for name, count in (("easy", 4), ("many", 400)):
        files[f"{name}.jsonl"] = "".join(json.dumps(easy_problem(number)) + "\n" for number in range(count))
    examples = [{"prompt": f"def f{n}(x):\n", "completion": f"    return x * {n}\n"} for n in range(100)]
    chats = [{"instruction": f"Say {n}.", "output": f"x = {n}"} for n in range(8)]
    for name, rows in (("examples", examples), ("chats", chats)):
        files[f"{name}.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
    for number in range(16):
        functions = (f"def f{number}_{n}(x):\n    return x * {number * n}\n" for n in range(8))
        files[f"source/module{number}.py"] = "\n".join(functions)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def interrupt(command: str, pattern: str, signal_number: int) -> None:
    arguments = shlex.split(command)
    out = Path(arguments[arguments.index("--out") + 1])
    with subprocess.Popen([sys.executable, "-m", "codexlab", *arguments]) as process:
        while process.poll() is None:
            with contextlib.suppress(FileNotFoundError):
                if any(re.fullmatch(pattern, str(path.relative_to(out))) for path in out.glob("*/*")):
                    break
            time.sleep(0.001)
        process.send_signal(signal_number)
    if (out / "manifest.json").exists():
        sys.exit(f"`{command}` ended before it could be interrupted.")


def store_folders(archive: Path) -> None:
    with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
        write_inputs(Path("in"))
        for command in FINISHED:
            if run_command(shlex.split(command)):
                sys.exit(f"`{command}` failed.")
        for interruption in INTERRUPTED:
            interrupt(*interruption)
        commands = {"finished": FINISHED, "interrupted": [command for command, _, _ in INTERRUPTED]}
        Path("commands.json").write_text(json.dumps(commands, indent=2))
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(".")


def _help(*command: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        run_command([*command, "--help_all"])
    return text.getvalue()


def _parameter(parameter: inspect.Parameter) -> dict[str, Any]:
    described: dict[str, Any] = {"positional": parameter.kind is not parameter.KEYWORD_ONLY}
    if parameter.default is not parameter.empty:
        described["default"] = json.loads(json.dumps(parameter.default, default=dataclasses.asdict))
    return described


def interface() -> dict[str, Any]:
    """Every public name with its arguments, which for a config are its keys; every command with its flags."""
    public = {name: getattr(codexlab, name) for name in codexlab.__all__}
    public |= {name: type(getattr(codexlab.Recipe, name)) for name in ("problems", "evaluation")}
    names = {}
    for name, value in public.items():
        has_arguments = inspect.isfunction(value) or dataclasses.is_dataclass(value)
        parameters = inspect.signature(value).parameters if has_arguments else {}
        key = getattr(value, "__name__", name)
        names[key] = {name: _parameter(parameter) for name, parameter in parameters.items()}
    flags = {}
    for command in re.findall(r"^  ([a-z]+(?: [a-z]+)?) +[A-Z]", _help(), re.MULTILINE):
        usage = _help(*command.split()).partition("\n\n")[0]
        flags[command] = " ".join(usage.split()).removeprefix(f"usage: codexlab {command} ")
    configs = Path(codexlab.__file__).parent / "configs"
    packaged = {kind.name: sorted(path.name for path in kind.iterdir()) for kind in sorted(configs.iterdir())}
    return {"names": names, "usage": flags, "packaged": packaged}


def main(name: str) -> None:
    store_folders(RELEASES / f"{name}.tar.xz")
    sections = []
    for section, entries in interface().items():
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in entries.items())
        sections.append(f' "{section}": {{\n{lines}\n }}')
    (RELEASES / f"{name}.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])

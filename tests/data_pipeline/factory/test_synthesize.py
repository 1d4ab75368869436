"""`problems synthesize`, with a scripted model behind a server."""

import collections
import dataclasses
import itertools
import re
import threading
from typing import NamedTuple

import pytest

import codexlab
from codexlab.data_pipeline.factory.synthesize.novelty import Novelty
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.running import Runner
from codexlab.outputs.corpus_files import Corpus, count_files

pytestmark = pytest.mark.slow


class Script(NamedTuple):
    returns: str
    example: str
    solutions: list
    signature: str = "numbers: List[int]"


ODD_SQUARES = "return [n * n for n in numbers if n % 2]"
GAPS = "return max(numbers) - min(numbers) + len(numbers)"
SCRIPTS = {
    "odd_squares": Script(
        "the squares of the odd ones",
        "[3])\n[6]\n>>> odd_squares([1, 2, 3])\n[1, 9]",
        [ODD_SQUARES, ODD_SQUARES, "return [n ** 2 for n in numbers if n % 2 == 1]", "return [1, 9]"],
    ),
    "span": Script("their range plus their count", "[1, 5])\n6", [GAPS] * 4),
    "span_again": Script(
        "the count added to the spread",
        "[1, 5])\n6",
        ["ordered = sorted(numbers)\n    return len(ordered) + ordered[-1] - ordered[0]"] * 4,
    ),
    "miscounted": Script("twice the sum", "[1, 2])\n7", ["return 2 * sum(numbers)"] * 4),
    "divided": Script(
        "the middle one",
        "[1, 2, 3])\n2",
        ["return sorted(numbers)[len(numbers) // 2]", "return numbers[len(numbers) // 2]"] * 2,
    ),
    "only_above_zero": Script("those above zero", "[1, -2])\n[1]", ["return [n for n in numbers if n > 0]"] * 4),
    "ignores": Script("the last plus k", "[1], 1)\n2", ["return numbers[-1] + 1"] * 4, "numbers: List[int], k: int"),
    "untyped": Script("the first doubled", "[1])\n2", ["return numbers[0] * 2"] * 4, "numbers"),
    "vague": Script("something nice", "numbers)\nresult", ["return numbers[::2]"] * 4),
    "sorts": Script("the two least, summed", "[3, 1, 2])\n3", ["numbers.sort()\n    return sum(numbers[:2])"] * 4),
    "spins": Script("the last tripled", "[1])\n3", ["while True:\n        numbers = numbers"] * 4),
}


class Scripted:
    def __init__(self):
        self._turns, self._lock = collections.defaultdict(itertools.count), threading.Lock()

    def __call__(self, message):
        if "List 8 different" in message:
            lines = [
                f"**Task**: Create a function that takes a list and returns {s.returns}." for s in SCRIPTS.values()
            ]
            return "<think>Write a function that only muses about things.</think>" + "\n".join(lines)
        name = next(name for name, script in SCRIPTS.items() if script.returns in " ".join(message.split()))
        script = SCRIPTS[name]
        definition = f"def {name}({script.signature}):"
        if "`def` line" in message:
            return f"Here it is:\n```python\n{definition}\n```"
        if "`>>>` example" in message:
            return f"```python\n>>> {name}({script.example}\n```"
        with self._lock:
            solution = script.solutions[next(self._turns[name]) % 4]
        return f"```python\nfrom typing import List\n\n{definition}\n    {solution}\n\nprint({name}([1]))\n```\nDone."


def synthesize(server, out, **settings):
    config = codexlab.SynthesizeConfig(server=server.url, workers=1, **{"count": 3, "agreeing": 3} | settings)
    return codexlab.synthesize_problems(out, config, model="mock-instruct")


@pytest.fixture(scope="module")
def made(chat_server, tmp_path_factory):
    server = chat_server(Scripted())
    return synthesize(server, tmp_path_factory.mktemp("exercises"), license="MIT"), server


def test_only_agreed_and_new_exercises_are_kept(made, read_rows):
    result, _ = made
    kept = {problem.entry_point for problem in codexlab.load_problems(result.out)}
    assert kept in ({"odd_squares", "span"}, {"odd_squares", "span_again"})

    reasons = {}
    for row in read_rows(result.out / "dropped.jsonl"):
        name = next(name for name, script in SCRIPTS.items() if script.returns in row["detail"])
        if row["reason"] != "duplicate":  # every list repeats the statements
            reasons[name] = row["reason"], row["detail"].partition(" | ")[0]
    (repeat,) = {"span", "span_again"} - kept
    assert reasons.pop(repeat)[0] == "same_behaviour"
    assert reasons == {
        "miscounted": ("wrong_example", "none of the model's 1 examples is confirmed"),
        "spins": ("wrong_example", "none of the model's 1 examples is confirmed"),
        "divided": ("no_agreement", "2 of 4 solutions give the same answers"),
        "only_above_zero": ("solves_benchmark", "HumanEval/30"),
        "ignores": ("unused_parameter", "k"),
        "untyped": ("no_signature", "the model left out a type hint"),
        "vague": ("no_example", "the model gave no call with literal arguments and a literal result"),
        "sorts": ("unstated_details", "it changes an argument, which the tests would then demand"),
    }


def test_an_exercise_is_an_ordinary_problem(made, read_rows):
    result, _ = made
    (problem,) = [problem for problem in codexlab.load_problems(result.out) if problem.entry_point == "odd_squares"]
    assert problem.prompt.startswith("from typing import List\n\n\ndef odd_squares(numbers: List[int]):\n")
    assert ">>> odd_squares([1, 2, 3])\n[1, 9]" in problem.docstring and "[6]" not in problem.docstring
    assert problem.canonical_solution == f"    {ODD_SQUARES}\n"
    assert (problem.origin, problem.source, problem.license) == ("synthesized", "mock-instruct", "MIT")
    assert problem.project == problem.task_id and problem.coverage == 1

    wrong = "    return [n * n for n in numbers]\n"
    with codexlab.Verifier([problem]) as verifier:
        verdicts = verifier.check([(problem.task_id, problem.canonical_solution), (problem.task_id, wrong)])
    assert [verdict.passed for verdict in verdicts] == [True, False]
    assert len(read_rows(result.out / "cases.jsonl")) == 2
    card = (result.out / "README.md").read_text()
    assert "A model wrote these exercises and their solutions**: 2 by `mock-instruct`" in card


def test_a_statement_is_solved_once_and_from_its_prompt_alone(made):
    result, server = made
    solving = [message for message in server.messages if message.startswith("Complete the function `span`")]
    assert len(solving) == 4 and not re.search(r"max\(|>>>", "".join(solving))
    assert not any("muses" in message for message in server.messages)

    asked = len(server.messages)
    assert synthesize(server, result.out, license="MIT").reused and len(server.messages) == asked


def test_an_interrupted_run_resumes_and_stops_at_the_count(made, chat_server, tmp_path):
    server = chat_server(Scripted())
    server.is_down = lambda message: "`def` line" in message
    with pytest.raises(codexlab.CodexlabError, match="401"):
        synthesize(server, tmp_path, count=1)
    server.is_down, server.messages = lambda message: False, []
    assert synthesize(server, tmp_path, count=1).counts["kept"] == 1
    assert not any("List 8 different" in message for message in server.messages)


def test_nothing_of_an_earlier_set_comes_again(made, chat_server, tmp_path, capsys):
    server = chat_server(Scripted())
    counts = synthesize(server, tmp_path, distinct_from=(str(made[0].out),)).counts
    assert counts["kept"] == 0 and not {"same_behaviour", "solves_benchmark"} & set(counts["dropped"])
    assert not any("odd ones" in message for message in server.messages)
    assert "stopped giving new exercises" in capsys.readouterr().err


def test_by_default_every_solution_must_agree(chat_server, tmp_path):
    synthesize(chat_server(Scripted()), tmp_path, count=1, agreeing=None)
    assert codexlab.load_problems(tmp_path)[0].entry_point in ("span", "span_again")


@pytest.mark.end_to_end
def test_slurm_jobs_make_the_same_exercises(made, chat_server, slurm, tmp_path):
    result = synthesize(chat_server(Scripted()), tmp_path / "out", count=2, license="MIT", executor="slurm")
    assert codexlab.load_problems(result.out) == codexlab.load_problems(made[0].out)
    assert (tmp_path / "submitted").read_text().count("#SBATCH --wait") == 5


def test_a_model_that_lists_nothing_is_an_error(chat_server, tmp_path):
    with pytest.raises(codexlab.CodexlabError, match="listed no exercise"):
        synthesize(chat_server(lambda message: "I would rather not."), tmp_path)


def test_snippets_are_from_training_files_and_hold_no_benchmark(chat_server, tmp_path, humaneval):
    (code := tmp_path / "code").mkdir()
    lines = "".join(f"    parcel_weight_{number} = weigh(parcels[{number}]) + {number}\n" for number in range(9))
    (code / "post.py").write_text(f"def weigh_parcels(parcels):\n{lines}    return parcels\n")
    (code / "copy.py").write_text(humaneval[1].reference)
    config = codexlab.CorpusConfig(heldout_fraction=0, benchmarks=())
    corpus = codexlab.build_corpus(code, tmp_path / "corpus", config)
    assert count_files(Corpus(corpus.out).shards("train")) == 2

    server = chat_server(Scripted())
    assert synthesize(server, tmp_path / "out", count=1, corpus=str(corpus.out)).counts["kept"] == 1
    listing = [message for message in server.messages if "List 8 different" in message]
    assert listing and all("def weigh_parcels" in message for message in listing)


def test_a_benchmarks_solution_is_caught_under_any_name_and_order_of_parameters(humaneval, tmp_path):
    def disguised(problem, program):
        program = re.sub(rf"\b{problem.entry_point}\b", "other", re.sub(r'(?s)""".*?"""|\'\'\'.*?\'\'\'', "", program))
        fields = {"prompt": "", "canonical_solution": program, "entry_point": "other", "docstring": ""}
        return dataclasses.replace(problem, task_id=f"new/{problem.task_id}", **fields)

    swapped = "def filter_by_prefix(start, texts):\n    return [text for text in texts if text.find(start) == 0]\n"
    slow = "def greatest_common_divisor(a, b):\n    return sum(range(10**12))\n"
    problems = [disguised(humaneval[number], humaneval[number].reference) for number in (23, 33, 53)]
    problems += [disguised(humaneval[29], swapped), disguised(humaneval[13], slow)]
    with Runner(ExecutorConfig(workers=1), tmp_path) as runner:
        *caught, last = Novelty(codexlab.SynthesizeConfig()).rejections(problems, runner, tmp_path)
    assert [why.detail for why in caught] == ["HumanEval/23", "HumanEval/33", "HumanEval/53", "HumanEval/29"]
    assert last is None

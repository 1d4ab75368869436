"""`--describe_with`: a model writes the missing docstrings, and a solution from each must pass."""

import json
import sys

import pytest

import codexlab
from codexlab.data_pipeline.factory import teacher
from codexlab.problems.sample import Completion
from codexlab.sampling.model_profile import ModelProfile

pytestmark = pytest.mark.slow
SOURCE = """
def bare(n: int):
    return n * n + 1

def twisted(n: int):
    return n * n - n

def none(n):
    return n.missing + 1
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "one.py").write_text(SOURCE)

    def run(**settings):
        config = codexlab.MineConfig(workers=1, **settings)
        return codexlab.mine_problems(tmp_path / "one.py", tmp_path / "out", config).out

    return run


def test_a_chat_models_docstring_is_kept_only_if_a_solution_follows_from_it(mine, chat_server, read_rows):
    def answer(message):
        if "Write a docstring for `bare`" in message:
            return '```python\ndef bare(n):\n    """One more than the square.\n\n    >>> bare(2)\n    9\n    """\n```'
        if "Write a docstring for `twisted`" in message:
            return "Returns the cube of a number."
        assert ">>>" not in message and "n * n" not in message
        return "def bare(n):\n    return n**2 + 1" if "square" in message else "def twisted(n):\n    return n**3"

    out = mine(describe_with="mock-instruct", server=chat_server(answer).url)
    (problem,) = read_rows(out / "problems.jsonl")
    assert (
        problem["docstring"].startswith("One more than the square.\n\n>>> bare(") and "\n9\n" not in problem["prompt"]
    )
    assert problem["docstring_origin"] == "mock-instruct"
    reasons = {row["task_id"]: row["reason"] for row in read_rows(out / "dropped.jsonl")}
    assert reasons == {"one.twisted": "unproven_docstring", "one.none": "no_valid_input"}


def test_a_codex_d_writes_docstrings_and_another_model_solves_them(mine, read_rows, monkeypatch):
    class Model:
        profile = ModelProfile()

        def __init__(self, name, config):
            self.fingerprint = name

        def sampler(self, config):
            return self

        with_config = sampler

        def complete(self, requests, on_finish):
            for request in requests:
                if self.fingerprint == "org/d":
                    assert request.text.endswith('\n    """')
                    texts = ["return n * n + 1", "The cube of a number.", "One more than the square."]
                else:
                    texts = ["    return n**2 + 1" if "square" in request.text else "    return n**3"]
                yield [Completion(text, 1, -rank, -rank, "stop") for rank, text in enumerate(texts)]

    monkeypatch.setattr(teacher, "open_model", Model)
    (problem,) = read_rows(mine(describe_with="org/d", solve_with="org/s") / "problems.jsonl")
    assert problem["docstring"].startswith("One more than the square.\n\n>>> bare(")
    assert problem["docstring_origin"] == "org/d" and sys.prefix not in json.dumps(problem)

"""Reading topics, and reading statements, signatures and solutions out of a model's replies."""

import itertools
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.data_pipeline.factory.synthesize import topics, writing
from codexlab.data_pipeline.factory.synthesize.exercise import body_from, exercise_from, with_examples
from codexlab.data_pipeline.factory.synthesize.statements import as_description, statement_key, statements_in
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import split_prompt
from codexlab.problems.sample import Completion
from codexlab.screening.benchmarks import Benchmarks

FIRST = "Write a function that takes a string and returns its first word."
POWER = "Write a function that takes n and returns 2 ** n minus 1."


@pytest.mark.parametrize(
    ("reply", "finish_reason", "expected"),
    [
        (f"1. {FIRST}\n2. {POWER}", "eos", [FIRST, POWER]),
        (f"1. {FIRST} 2. {POWER}", "eos", [FIRST, POWER]),
        (f"1. {FIRST}\n2. {POWER[:-9]}", "length", [FIRST]),
        (f'Sure!\n\n- **First word**: "{FIRST}"\r\n', "eos", [FIRST]),
        ("Create a function named `head` that takes a string as input and returns its first word", "eos", [FIRST]),
        (f'```python\ndef f(s):\n    """{FIRST}\n\n    >>> f("a")\n    1\n    """\n    return 1\n```', "eos", [FIRST]),
        ("Write a function.", "eos", []),
    ],
)
def test_statements_are_found(reply, finish_reason, expected):
    assert statements_in(Completion(reply, 1, None, None, finish_reason)) == expected


@given(st.text("abcs ,", min_size=1), st.text("abcs ,", min_size=1))
def test_a_statement_is_recognised_in_any_wording(takes, returns):
    statement = f"Write a function that takes {takes} and returns {returns}."
    assert statement_key(as_description(statement)) == statement_key(statement)


def test_statements_differ_by_their_telling_words():
    assert statement_key(FIRST) == statement_key("Given strings, return the first words.")
    assert statement_key(FIRST) != statement_key(FIRST.replace("first", "last"))
    assert statement_key("Convert miles to yards.") != statement_key("Convert yards to miles.")


@given(st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=60))
def test_any_statement_stays_a_docstring(statement):
    prompt = exercise_from("a", statement, "def f(x: int):").unsolved().prompt
    assert split_prompt(prompt, "f") == ("def f(x: int):\n", statement)


def test_a_signature_gets_its_imports_and_an_example():
    exercise = exercise_from(
        "a", FIRST, 'Use this:\n```python\ndef f(\n  a: List[str],\n  b: str = ":"\n) -> Any:  # hi\n'
    )
    assert exercise.signature == "from typing import Any, List\n\n\ndef f(a: List[str], b: str=':') -> Any:\n"
    reply = '>>> g(1)\n2\n>>> f(open("x"))\n2\n>>> f(["a"], b="b")\n"c"'
    (example,) = with_examples(exercise, [reply, reply]).examples
    assert exercise.description(example) == f"{FIRST}\n\n>>> f(['a'], b='b')\n'c'"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [("No.", "no_signature"), ("def sum(a: int):", "name_clash"), ("def f(a: np.ndarray):", "needs_other_modules")],
)
def test_an_unusable_signature_is_refused(reply, reason):
    with pytest.raises(Unsuitable) as raised:
        exercise_from("a", FIRST, reply)
    assert raised.value.reason == reason


def test_a_body_takes_in_only_the_imports_and_helpers_that_it_needs():
    program = (
        "import os\nimport math\ndef root(n):\n  return math.isqrt(n)\n"
        'def f(n):\n  """Doc."""\n  return root(n)\nprint(f(4))\n'
    )
    assert (
        body_from(program, "f") == "    import math\n    def root(n):\n      return math.isqrt(n)\n    return root(n)\n"
    )
    assert [body_from(text, "f") for text in ('def f():\n  """Doc."""\n', "def f(:", "def g(): pass")] == [None] * 3


def test_topics_are_read_as_people_save_them(tmp_path):
    (path := tmp_path / "topics.txt").write_text(
        "# mine\r\nTax: rates\r\n\r\ntakes an H:M time: hours; days\r\n", "utf-16"
    )
    listed = topics.read_topics(path)
    assert listed == [("Tax: rates", "..."), ("hours", "an H:M time"), ("days", "an H:M time")]
    first_turn = " ".join(question.text for question in itertools.islice(topics.topic_questions(listed, seed=0), 3))
    assert all(f"about {topic.name}" in first_turn for topic in listed)

    path.write_text("\n")
    with pytest.raises(codexlab.CodexlabError, match="holds no topic"):
        topics.read_topics(path)


@pytest.mark.parametrize("can_start_replies", [True, False])
def test_a_statement_is_started_for_a_model_that_allows_it(tmp_path, can_start_replies):
    def ask(requests, *_):
        (request,) = requests
        reply = f"{request.reply_start}vowels in it" if request.reply_start else FIRST
        return [[Completion(reply, 1, 0, 0, "stop")] * len(request.numbers)]

    teacher = types.SimpleNamespace(ask=ask, tokens=0, can_start_replies=can_start_replies)
    questions = topics.topic_questions([topics.Topic("vowels", "a string")], seed=0)
    question = next(question for question in questions if question.reply_start)
    writing.list_statements(teacher, {0: question}, tmp_path)
    assert question.reply_start.startswith("Write a function that takes a string and returns ")
    expected = [f"{question.reply_start}vowels in it."] * 6 if can_start_replies else [FIRST]
    assert writing.read_statements(tmp_path) == expected


def test_no_packaged_question_has_a_benchmarks_words():
    listed = topics.read_topics(topics.PACKAGED_TOPICS)
    questions = list(map(" ".join, itertools.islice(topics.topic_questions(listed, seed=0), len(listed))))
    assert len(listed) > 500 and Benchmarks(enough_ngrams=8).matches_in_texts(questions) == {}


def test_a_run_of_a_benchmarks_words_is_enough_for_the_strict_screen(humaneval):
    words = humaneval[1].docstring.split()
    texts = [" ".join(words[:12]), " ".join(words[:13])]
    assert Benchmarks().matches_in_texts(texts) == {}
    assert Benchmarks(enough_ngrams=8).matches_in_texts(texts) == {1: ("HumanEval", "HumanEval/1")}


@pytest.mark.parametrize("settings", [{"agreeing": 2}, {"agreeing": 5}, {"count": 0}, {"topics": "a", "corpus": "b"}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(codexlab.CodexlabError, match=next(iter(settings))):
        codexlab.SynthesizeConfig(**settings)

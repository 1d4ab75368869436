import asyncio
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codexlab import Problem, Verifier
from codexlab.problems.problem import Case
from codexlab.problems.prompts import chat_reply
from codexlab.verifier.replies.chat import program_from_reply

TEST = "def check(candidate):\n    assert candidate(3, 4) == 5\n"
HYP = Problem("hyp", 'def hyp(a, b):\n    """The hypotenuse."""\n', "", TEST, "hyp")
WHOLE = Problem("whole", '"""\nWrite hyp.\n"""\n', "", TEST, "hyp")
CODE = "def hyp(a, b):\n    return (a * a + b * b) ** 0.5\n"
SHAPES = {
    row["name"]: row["completion"]
    for row in map(json.loads, Path(__file__).with_name("chat-replies.jsonl").read_text().splitlines())
} | {
    "tildes": f"~~~python\n{CODE}~~~",
    "closed-on-the-line": f"```Python\n{CODE.rstrip()}```",
    "fence-in-a-string": f"```python\nFENCE = '```'\n{CODE}```",
    "fence-in-a-docstring": f'```python\ndef doc():\n    """\n    ```\n    a\n    ```\n    """\n{CODE}```',
    "output-block": f"```python\n{CODE}```\nIt prints:\n```\n5.0 and then a longer line of output than the code\n```",
    "shell-first": f"```bash\npip install x\n```\n```\n{CODE}```",
    "prefill-then-usage": f"{CODE}```\nUse:\n```python\nprint(hyp(1, 2))\n```",
    "helper-after": "```python\ndef hyp(a, b): return f(a, b)\n```\nwith\n```py\nimport math\nf = math.hypot\n```",
    "main": f"```python\n{CODE}def main():\n    print(hyp(float(input()), 1))\nmain()\n```",
    "set-up-stays": "```python\nT = {}\ndef fill():\n    T[3] = 5\nfill()\ndef hyp(a, b): return T[a]\na = input()",
    "rebinding-stays": "```python\ndef hyp(a, b): return 4\nold = hyp\nhyp = lambda a, b: old(a, b) + 1\n```",
    "prose-with-a-quote": f"Here's mine:\nimport math\n{CODE}That's it, isn't it?\nYes (really",
    "code-tags": f"<code>\n{CODE}</code>",
    "corrected": f"```python\ndef hyp(a, b): return a + b\n```\nNo, rather:\n```python\n{CODE}```",
}


@pytest.fixture(scope="module")
def verifier():
    echo = Problem("echo", "", "", "", "", cases=(Case("a\n", "a\n"),))
    with Verifier([HYP, WHOLE, echo], workers=1, extract_code=True) as started:
        yield started


@pytest.mark.parametrize("name", SHAPES)
def test_a_right_reply_passes_in_any_shape_and_a_wrong_one_does_not(verifier, name):
    reply = SHAPES[name]
    tasks = ["hyp"] if name == "prefill-body" else ["hyp", "whole"]
    assert [verdict.detail for verdict in verifier.check((task, reply) for task in tasks)] == [""] * len(tasks)
    if "** 0.5" in reply:
        assert verifier.check([("hyp", reply.replace("** 0.5", "** 0.6"))])[0].failure == "AssertionError"


def test_a_script_keeps_its_input_and_its_printing(verifier):
    replies = ["```python\nprint(input())\n```\nFor\n```\nsome much longer input\n```", "print(input())\n```"]
    assert [verdict.passed for verdict in verifier.check(("echo", reply) for reply in replies)] == [True, True]


def test_a_reference_as_a_reply_passes(verifier, humaneval):
    prompt = 'import functools\n\n@functools.cache\ndef hyp(a, b):\n    """Cached."""\n'
    test = "def check(f):\n    assert f(3, 4) == 5 and f.cache_info()"
    cached = Problem("cached", prompt, "    return 5\n", test, "hyp")
    for problem in [*humaneval[::8], cached]:
        reply = chat_reply(problem, problem.canonical_solution).replace("\n", "\nimport os\n", 1)
        assert verifier.submit(problem, program_from_reply(reply, problem)).result().detail == ""


@given(
    st.lists(st.sampled_from(["```", "python", "\n", "    ", "def hyp(a, b):", "x = 1", "</think>", "(", "\0", "\r"]))
)
def test_any_text_gives_a_program(parts):
    assert all(isinstance(program_from_reply("".join(parts), problem), str) for problem in (HYP, WHOLE))


def test_a_reply_may_lean_on_the_prompts_imports(humaneval):
    program = program_from_reply("```python\ndef has_close_elements(a: List, b): pass\n```", humaneval[0])
    assert program == "from typing import List\n\n\ndef has_close_elements(a: List, b): pass\n"


def test_a_reply_for_a_method_may_repeat_the_whole_prompt(verifier):
    prompt = 'class Base:\n    pass\n\nclass Page(Base):\n    def text(self):\n        """Two lines."""\n'
    body = '        return isinstance(self, Base) and """a\nb"""\n'
    problem = Problem("page", prompt, body, "assert Page().text() == 'a\\nb'", "Page", kind="method")
    assert verifier.submit(problem, program_from_reply(f"```python\n{problem.reference}```", problem)).result().passed


def test_an_async_method_and_its_async_helper_are_put_into_the_prompts_class():
    prompt = 'class Cart:\n    async def total(self):\n        """The total."""\n'
    problem = Problem("total", prompt, "        return 1\n", "", "Cart", kind="method")
    reply = "```python\nasync def total(self):\n    return await self.part()\nasync def part(self):\n    return 3\n```"
    namespace = {}
    exec(program_from_reply(reply, problem), namespace)
    assert asyncio.run(namespace["Cart"]().total()) == 3

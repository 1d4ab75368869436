"""Whether the tests that the factory chooses fail plausible wrong solutions, and what it drops when they cannot."""

import ast
import random
import textwrap

import pytest

from codexlab import Limits, MineConfig
from codexlab.data_pipeline.factory.attempts import fuzz_and_select
from codexlab.data_pipeline.factory.fuzz.inside.twisting import twist
from codexlab.data_pipeline.factory.fuzz.inside.twists import Clues
from codexlab.data_pipeline.factory.records import Draft, Function, Program
from codexlab.data_pipeline.factory.select.strength import Strength
from codexlab.data_pipeline.factory.shards import Sandboxes
from codexlab.problems.problem import Problem
from codexlab.problems.quality import Quality, quality_rows
from codexlab.sandbox.config import SandboxConfig
from codexlab.verifier.judge import Judge

CONFIG = MineConfig(workers=1)


@pytest.fixture(scope="module")
def make():
    """Return a function that takes a function's source through the fuzz and select steps."""

    def make_candidate(source, config=CONFIG, **fields):
        source = textwrap.dedent(source).lstrip()
        node = ast.parse(source).body[-1]
        lines = source.splitlines(keepends=True)
        body_start = node.body[0].end_lineno
        parts = lines[: node.lineno], lines[node.lineno : body_start], lines[body_start:]
        draft = Draft(node.name, Program(*map("".join, parts), margin=""), ast.get_docstring(node), **fields)
        return fuzz_and_select([Function(node.name, "shop 1", True, "train", (draft,))], config, sandboxes)[0]

    with Sandboxes(CONFIG) as sandboxes:
        yield make_candidate


@pytest.fixture(scope="module")
def passes():
    with Judge(SandboxConfig(workers=1), Limits()) as judge:
        yield lambda problem, body: not judge.judge(problem, problem.program(f"    {body}\n")).failure


FLATTEN = '''
    def flatten(items):
        """Return the items of a nested list as one flat list."""
        flat = []
        for item in items:
            flat += flatten(item) if isinstance(item, list) else [item]
        return flat
'''
ADD_QUERY = '''
    from urllib.parse import urlsplit

    def add_query(url: str, key: str, value: int):
        """Add key=value to the end of the URL's query."""
        parts = urlsplit(url)
        query = "&".join(filter(None, [parts.query, f"{key}={value}"]))
        return parts._replace(query=query).geturl()
'''
ADD = '''
    def add(stock: dict[str, int], name: str, count: int):
        """Return this name's stock once count is added. Raises ValueError for an empty name or a negative count."""
        if not name or count < 0:
            raise ValueError(name)
        return stock.get(name, 0) + count
'''
TAGS = '''
    def tags(text: str, separator: str = ",", limit: int | None = None):
        """Return the first `limit` of the distinct tags, sorted, in lower case, without blank ones or outer spaces."""
        found = {tag.strip().lower() for tag in text.split(separator) if tag.strip()}
        return sorted(found)[:limit]
'''
DEEP_MERGE = '''
    def deep_merge(base: dict, override: dict):
        """Merge override into a copy of base. Nested dictionaries are merged, and other values are replaced."""
        result = dict(base)
        for key, value in override.items():
            if isinstance(value, dict) and isinstance(result.get(key), dict):
                value = deep_merge(result[key], value)
            result[key] = value
        return result
'''
DIGIT_SUM = '''
    def digit_sum(n: int):
        """Return the sum of the decimal digits of n, which must be positive."""
        total = 0
        while n > 0:
            total += n % 10
            n //= 10
        return total
'''


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "calls", "right", "wrong"),
    [
        (
            FLATTEN,
            [{"items": "[1, 2, 3]"}],
            "return [y for x in items for y in (flatten(x) if type(x) is list else [x])]",
            ["return list(items)", "return [y for x in items for y in (x if type(x) is list else [x])]"],
        ),
        (
            ADD_QUERY,
            [{"url": "'https://example.com/a'", "key": "'page'", "value": "2"}],
            "p = urlsplit(url); return p._replace(query=p.query + '&' * bool(p.query) + f'{key}={value}').geturl()",
            ["return urlsplit(url)._replace(query=f'{key}={value}').geturl()", "return f'{url}?{key}={value}'"],
        ),
        (
            ADD,
            [{"stock": "{}", "name": "'nut'", "count": "2"}],
            "return stock.get(name, 0) + count if name and count >= 0 else int('')",
            [
                "return stock.get(name, 0) + count",
                "return stock.get(name, 0) + count if name else int('')",
                "return stock.get(name, 0) + count if count >= 0 else int('')",
                "return count if name and count >= 0 else int('')",
            ],
        ),
        (
            TAGS,
            [{"text": "'a,b'"}],
            "return sorted(set(map(str.strip, map(str.lower, text.split(separator)))) - {''})[:limit]",
            [
                "return sorted(set(map(str.lower, text.split(separator))) - {''})[:limit]",
                "return sorted(set(map(str.strip, text.split(separator))) - {''})[:limit]",
                "return sorted(set(map(str.strip, map(str.lower, text.split(separator)))))[:limit]",
                "return sorted(set(map(str.strip, map(str.lower, text.split(',')))) - {''})[:limit]",
                "return sorted(set(map(str.strip, map(str.lower, text.split(separator)))) - {''})",
                "return sorted(filter(None, map(str.strip, map(str.lower, text.split(separator)))))[:limit]",
            ],
        ),
        (
            DEEP_MERGE,
            [],
            "return base | {k: deep_merge(base[k], v) if type(v) is type(base.get(k)) is dict else v "
            "for k, v in override.items()}",
            [
                "return base | override",
                "base |= {k: deep_merge(base[k], v) if type(v) is type(base.get(k)) is dict else v "
                "for k, v in override.items()}; return base",
            ],
        ),
        (DIGIT_SUM, [], "return sum(map(int, str(n)))", ["return n % 10", "return n"]),
    ],
    ids=["flatten", "add_query", "add", "tags", "deep_merge", "digit_sum"],
)
def test_a_solution_that_leaves_out_a_step_fails_though_the_recorded_calls_are_plain(
    make, passes, source, calls, right, wrong
):
    problem = make(source, calls=calls).problem
    assert passes(problem, right) and problem.coverage == 1
    assert [body for body in wrong if passes(problem, body)] == []


@pytest.mark.slow
def test_a_step_that_the_docstring_does_not_mention_is_shown(make):
    candidate = make('''
        def width(label: str):
            """Return how many characters the label has."""
            return len(label.strip())
    ''')
    (example,) = candidate.examples
    label = ast.literal_eval(example.call.removeprefix("width"))
    assert label != label.strip() and example.call in candidate.problem.prompt


SEALED = '''
    import zlib

    def price(code: str, amount: int):
        """Return twice the amount, plus the length of the code. {more}"""
        total = 2 * amount
        total += len(code)
        {step}
        return total
'''


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "step", "reason", "detail"),
    [
        (
            "A code whose checksum is 4242 gives nothing.",
            "total = 0 if zlib.crc32(code.encode()) == 4242 else total",
            "weak_tests",
            "its tests pass a solution that leaves out `total = 0 if zlib.crc32(code.encode()) == 4242 ...` on line 3",
        ),
        (
            "Raises KeyError if its checksum is 4242.",
            "if zlib.crc32(code.encode()) == 4242: raise KeyError(code)",
            "untested_exception",
            "no input was found that raises the KeyError that its docstring promises",
        ),
    ],
)
def test_a_step_that_no_input_reaches_drops_the_function_unless_asked(make, more, step, reason, detail):
    source = SEALED.format(more=more, step=step)
    dropped = make(source)
    assert dropped.reason == reason and dropped.detail.startswith(detail)
    assert make(source, MineConfig(weak_tests=True)).problem.entry_point == "price"


@pytest.mark.slow
@pytest.mark.parametrize("step", ["code = str(code)", "if amount > 10**9: raise OverflowError(amount)"])
def test_a_conversion_or_an_unpromised_exception_needs_no_test(make, step):
    assert "raises" not in make(SEALED.format(more="", step=step)).problem.test


@pytest.mark.slow
def test_a_dictionarys_order_kills_no_mutant_since_no_test_sees_it(make):
    dropped = make('''
        def lengths(words: list[str]):
            """Return each word's length by word, in sorted order."""
            return {word: len(word) for word in sorted(words)}
    ''')
    assert dropped.detail == "its tests pass a solution that leaves out `sorted()` on line 1 of its body"


def _twisted_values(arguments, name, only, **clues):
    rng = random.Random(0)
    twisted = [twist(arguments, Clues(**clues), rng, only) for _ in range(50)]
    return [ast.literal_eval(item.arguments[name]) for item in twisted]


def test_twists_nest_only_where_that_is_allowed_and_fill_in_a_key_that_is_taken():
    def depth(value):
        return 1 + max(map(depth, value)) if isinstance(value, list) else 0

    assert set(map(depth, _twisted_values({"items": "[1, 2]"}, "items", "nested"))) == {1}
    assert set(map(depth, _twisted_values({"items": "[1, 2]"}, "items", "nested", may_nest=True))) == {2, 3}
    assert any("café" in table for table in _twisted_values({"table": "{'é': 1}", "key": "'café'"}, "table", "shared"))


def test_too_few_mutants_give_no_score_but_are_still_held_to_a_minimum():
    problem = Problem(task_id="f", prompt="def f():\n", canonical_solution="    pass\n", test="", entry_point="f")
    assert Strength(1, mutants=3, killed=3).added_to(problem).mutation_score == 1
    unscored = Strength(1, mutants=2, killed=2).added_to(problem)
    assert (unscored.mutation_score, unscored.mutants) == (None, 2)

    config = MineConfig(min_mutation_score=0.9)
    assert Strength(1, mutants=2, killed=1).weakness(problem, config).detail == "its tests kill 1 of 2 mutants"
    assert not Strength(1, mutants=0, killed=0).weakness(problem, config)

    quality = Quality()
    quality.add(unscored)
    rows = dict(quality_rows(quality.counts()["quality"]))
    assert rows["too few mutants for a score"] == "1" and "mutation score, mean" not in rows

"""Which functions teach nothing, and are dropped for it."""

import ast
import textwrap

import pytest

import codexlab
from codexlab.data_pipeline.datasets.templates import Templates
from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.screening import screen_function
from codexlab.problems.candidate import Unsuitable


def screen(body, name="work", docstring="Do as the words here say.", **settings):
    source = f'async def {name}(self, x, y):\n    """{docstring}"""\n{textwrap.indent(body, "    ")}'
    screen_function(ast.parse(source).body[0], f"Owner.{name}", MineConfig(**settings))


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("return self._size", "already has"),
        ("return list(self.table[x].names)", "already has"),
        ("return {'x': self.x, 'y': self.y}", "already has"),
        ("return LIMIT", "already has"),
        ("for item in self.items:\n    yield item", "already has"),
        ("self.x = x\nself.table[y] = int(x)\nreturn self", "stores"),
        ("del self.table[x]", "stores"),
        ("return convert(x, 'metres', *y, strict=True)", "passes"),
        ("warnings.warn('old')\nresult = await super().work(x)\nreturn result", "passes"),
        ("self.items.append(x)", "passes"),
        ("return self.escape(clean(x))", "passes"),
        ("return not isinstance(x, (int, float))", "checks"),
        ("return len(self.items) == 0", "checks"),
        ("if self.end is None:\n    raise RuntimeError\nreturn self.end", "already has"),
        ("try:\n    return parse(x.encode())\nexcept AttributeError:\n    raise TypeError", "passes"),
        ("return x is None", "checks"),
        ("return is_model(x) or is_dataclass(x)", "checks"),
        ("return self.url if self.maker is None else None", "already has"),
        ("return Digests(self.sha(), self.blake())", "passes"),
        ("return self.execute('PRAGMA mode').fetchone()[0]", "passes"),
        ("if self._map is None:\n    self._map = self.make_map()\nreturn self._map", "passes"),
    ],
)
def test_a_body_that_computes_nothing_is_dropped_unless_it_is_asked_for(body, detail):
    with pytest.raises(Unsuitable) as raised:
        screen(body)
    assert raised.value.reason == "trivial" and detail in raised.value.detail
    screen(body, trivial=True)


@pytest.mark.parametrize(
    "body",
    [
        "return self.width * self.height",
        "return sum(item < 0 for item in x)",
        "return lambda amount: amount * x",
        "return Request('GET', x, params={'page': y}).prepare().url",
        "return f'{x.year}/{x.month:02d}'",
        "return re.sub(r'\\s+', ' ', x)",
        "return len(x.split())",
        "return len(x) > 3",
        "return sorted(set(x))",
        "return Counter(x).most_common(1)[0]",
        "return x[::-1]",
        "x[0], x[-1] = x[-1], x[0]",
    ],
)
@pytest.mark.parametrize("name", ["work", "_work"])
def test_a_short_body_that_computes_something_is_kept_even_if_it_is_private(body, name):
    screen(body, name)


def test_a_setter_with_a_documented_exception_is_kept():
    screen("if x < 0:\n    raise ValueError(x)\nself.x = x", docstring="Store x. Raises ValueError if it is negative.")


def test_each_project_keeps_three_functions_of_a_template():
    templates = Templates()

    def surplus(project, number, operator="*"):
        program = f"def unit{number}(value{number}):\n    return scale{number}(value{number} {operator} -{number}.5)\n"
        return templates.surplus(project, f"unit{number}", program)

    assert [surplus("units", number) for number in range(4)] == [None, None, None, "its body has the shape of unit0"]
    assert surplus("units", 4, operator="+") is None and surplus("other", 5) is None


@pytest.mark.slow
def test_a_mined_dataset_holds_three_of_a_template_and_no_getter(tmp_path, read_rows):
    scaled = 'def times{0}(x: int):\n    """Multiply the number by {0}."""\n    return x * {0}\n'
    getter = 'def real(x: complex):\n    """The part that is not imaginary."""\n    return x.real\n'
    (tmp_path / "units.py").write_text("".join(map(scaled.format, range(20, 34))) + getter)
    out = codexlab.mine_problems(tmp_path / "units.py", tmp_path / "out", MineConfig(workers=1)).out
    assert len(read_rows(out / "problems.jsonl")) == 3
    assert sorted(row["reason"] for row in read_rows(out / "dropped.jsonl")) == [*["template"] * 11, "trivial"]

"""Code that must not stop a draft from loading, and the real cause where a function cannot stand alone."""

import pytest

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.drafts import extract_functions
from codexlab.data_pipeline.factory.records import FunctionKey, Origin, Recording, SourceFile

CONFIG = MineConfig(describe_by_examples=True, trivial=True)
MODELS = """
import pydantic
class Item(pydantic.BaseModel):
    price: int
import attrs
@attrs.define
class Coupon:
    percent: int
class Box:
    pass
def add(x):
    return x + 1
"""


def extract(source, calls=None, **libraries):
    files = {"shop.cart": source, "shop.models": MODELS, "shop": ""}
    sources = {name: SourceFile(name, "shop", text, {}, True) for name, text in files.items()}
    sources |= {name: SourceFile(name, "", text, {}, False) for name, text in libraries.items()}
    recording = Recording(sources, calls or {}, Origin("shop 1.0", "MIT"))
    (function,) = [found for found in extract_functions(recording, CONFIG, True) if found.task_id == "shop.cart.f"]
    return function


def loaded(source):
    """Return the text of the draft of `f`, and that function."""
    function = extract(source)
    assert function.drafts, (function.reason, function.detail)
    namespace = {}
    exec(compile(function.drafts[0].program.text, "draft", "exec", dont_inherit=True), namespace)
    return function.drafts[0].program.text, namespace["f"]


@pytest.mark.parametrize(
    "guard",
    [
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:",
        "import typing as t\nif t.TYPE_CHECKING and t.Any:",
        "from typing import TYPE_CHECKING as CHECKS\nif CHECKS:",
        "import typing\nif not typing.TYPE_CHECKING:\n    pass\nelse:",
        "if False:",
    ],
)
def test_an_import_for_type_checkers_is_not_run(guard):
    text, f = loaded(f"""{guard}
    from typing import Absent
    import decimal, pandas
def f(x: "decimal.Decimal", kind: "Absent[int] | pandas.Series" = None):
    y: Absent = x
    return y + 1
""")
    assert f(1) == 2 and text.startswith("from __future__ import annotations\n\n\ndef f(")


def test_type_checkers_lead_to_a_class_of_the_project_and_the_other_branch_is_what_runs():
    text, f = loaded("""
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from shop.models import Box
    from typing import Absent as convert
else:
    convert = str
def f(x, box: "Box" = None):
    if TYPE_CHECKING:
        import pandas
    return convert(x)
""")
    assert f(1) == "1" and "class Box" in text


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("import pandas as pd\ndef f(x, other: pd.Series = None) -> pd.Series:\n    return x", 1),
        ("import pandas as pd\ndef f(x: pd.Series | int):\n    return x", 1),
        ("from shop import models\ndef f(x):\n    return models.add(x)", 2),
        ("if 1:\n    def f(x):\n        return f'''a\n        {x}''' + '''\n    b'''", "a\n        1\n    b"),
        ("try:\n    from itertools import imap as map\nexcept: pass\ndef f(x):\n    return sum(map(abs, [x]))", 1),
        ("import itertools\nif 1: m = max\nelse: m = itertools.imap\ndef f(x):\n    return m(x, 5)", 5),
        ("if 1: text = str\nelse: text = unicode\ndef f(x):\n    return text(x)", "1"),
    ],
)
def test_a_draft_loads_and_does_what_the_function_did(source, result):
    assert loaded(source)[1](1) == result


@pytest.mark.parametrize(
    ("source", "reason", "detail"),
    [
        ("import pandas as pd\ndef f(x: pd.DataFrame | None):\n    return x[0]", "needs_other_modules", "pandas"),
        ("from shop.models import Item\ndef f(x: 'list[Item]'):\n    return x[0]", "needs_other_modules", "pydantic"),
        ("from shop.models import Coupon\ndef f(x: Coupon):\n    return x.percent", "needs_other_modules", "attrs"),
        ("import library\ndef f(x):\n    return library.Frame(x).size", "needs_other_modules", "library"),
        ("import library\ndef f(x: library.Frame):\n    return x.size", "needs_other_modules", "library"),
        ("from library import g\ndef f(x):\n    return g(x)", "needs_other_modules", "library"),
        ("if 1:\n    from os import absent\ndef f(x):\n    return absent(x)", "needs_other_modules", "os.absent"),
        ("from shop import models\ndef f(x):\n    models.add = x", "mutates_globals", "models"),
    ],
)
def test_a_drop_names_its_cause(source, reason, detail):
    function = extract(source, library="def g(x):\n    global COUNT\n    COUNT = x\nclass Frame: pass")
    assert (function.reason, function.detail) == (reason, detail)


def test_recorded_arguments_show_whether_another_package_is_needed():
    key = FunctionKey("shop.cart", "f", 2)
    function = extract("\ndef f(x):\n    return x.price", {key: [{"x": "own('shop.models', 'Item')(price=1)"}]})
    assert (function.reason, function.detail) == ("needs_other_modules", "pydantic")
    assert extract("import pandas\ndef f(x: pandas.Series):\n    return x[0]", {key: [{"x": "[1]"}]}).drafts


def test_a_plain_constructor_takes_its_arguments_as_the_docstrings_example_gives_them():
    source = '''
class Date(absent.Base):
    def __init__(self, year, month):
        self.year = year
        self.month = month
    def months(self):
        """Count the months, as in Date(2, 1).months() == 25."""
        return 12 * self.year + self.month
'''
    recording = Recording({"dates": SourceFile("dates", "", source, {}, True)}, origin=Origin("dates 1.0", "MIT"))
    *_, months = extract_functions(recording, CONFIG, True)
    assert "def __init__(self, year, month):" in months.drafts[0].program.text

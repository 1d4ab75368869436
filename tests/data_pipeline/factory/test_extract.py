"""The extract step on small sources, with no sandbox: the exact programs that it makes, and why it drops the rest."""

import ast
import dataclasses
import textwrap

import pytest

from codexlab.data_pipeline.factory.config import TraceConfig
from codexlab.data_pipeline.factory.extract import names
from codexlab.data_pipeline.factory.extract.drafts import extract_functions
from codexlab.data_pipeline.factory.extract.known_calls import MOST_CALLS
from codexlab.data_pipeline.factory.extract.layout import split_program, stops_of
from codexlab.data_pipeline.factory.extract.purity import require_no_files
from codexlab.data_pipeline.factory.extract.step import pool_calls
from codexlab.data_pipeline.factory.extract.trimming import trim_program
from codexlab.data_pipeline.factory.records import (
    BY_AUTHOR,
    BY_EXAMPLES,
    UNREADABLE,
    Draft,
    Fact,
    Function,
    FunctionKey,
    Origin,
    Program,
    Recording,
    SourceFile,
)
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import PAPER_STOPS


def code(text):
    return textwrap.dedent(text).lstrip("\n")


def shop(facts=None, **sources):
    """Return a recording of the package `shop`, with a module for each keyword. `facts` are those of `shop.cart`."""
    files = {"shop": SourceFile("shop", "shop", "", {}, True)}
    for name, source in sources.items():
        module = "shop" if name == "__init__" else f"shop.{name}"
        module_facts = facts if facts and name == "cart" else {}
        files[module] = SourceFile(module, "shop", code(source), module_facts, True)
    return Recording(files, origin=Origin("shop 1.0", "MIT"))


def record_calls(recording, name, *calls):
    """Add calls of the first function or method of this name in `shop.cart`."""
    text = recording.files["shop.cart"].text
    line = text[: text.index(f"def {name.rpartition('.')[2]}(")].count("\n") + 1
    recording.calls[FunctionKey("shop.cart", name, line)] = list(calls)


def extract_all(recording, includes_uncalled=True, **settings):
    config = TraceConfig(**{"describe_by_examples": True, "trivial": True, **settings})
    return {function.task_id: function for function in extract_functions(recording, config, includes_uncalled)}


def drafts_of(recording, name="total", **settings):
    function = extract_all(recording, **settings)[f"shop.cart.{name}"]
    assert function.drafts, (function.reason, function.detail)
    return function.drafts


def program_of(recording, name="total", **settings):
    return drafts_of(recording, name, **settings)[0].program.text


def drop_of(recording, name="total", **settings):
    function = extract_all(recording, **settings)[f"shop.cart.{name}"]
    assert not function.drafts
    return function.reason, function.detail


# Helpers, constants and imports.

TAX = '''
RATE = 0.2  # of the price
UNUSED = 1

def gross(price):
    """Add the tax.

    This paragraph is not for a prompt.
    """
    return price * (1 + RATE)
'''


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("from shop import tax", "tax.gross"),
        ("from . import tax as duty", "duty.gross"),
        ("import shop.tax", "shop.tax.gross"),
        ("from .tax import gross", "gross"),
        ("from .tax import *", "gross"),
    ],
)
def test_helpers_and_constants_come_from_other_modules_and_nothing_else_does(imports, call):
    cart = f"import math, json\n{imports}\ndef total(prices):\n    return math.ceil({call}(sum(prices)))\n"
    assert program_of(shop(cart=cart, tax=TAX)) == code('''
        import math

        RATE = 0.2  # of the price


        def gross(price):
            """Add the tax."""
            return price * (1 + RATE)


        def total(prices):
            return math.ceil(gross(sum(prices)))
    ''')


def test_names_that_clash_are_changed():
    cart = """
        from shop import tax
        RATE = 2
        def total(gross):
            return RATE * tax.gross(gross)
    """
    assert program_of(shop(cart=cart, tax=TAX)) == code('''
        RATE = 2
        RATE_2 = 0.2  # of the price


        def tax_gross(price):
            """Add the tax."""
            return price * (1 + RATE_2)


        def total(gross):
            return RATE * tax_gross(gross)
    ''')


def test_a_helper_with_two_names_is_copied_once():
    cart = "from .tax import add as first, add as second\ndef total(x):\n    return first(x) + second(x)\n"
    assert program_of(shop(cart=cart, tax="def add(x):\n    return x + 1\n")) == code("""
        def first(x):
            return x + 1


        def total(x):
            return first(x) + first(x)
    """)


@pytest.mark.parametrize(
    ("cart", "tax", "name"),
    [
        (
            "def len(x):\n    return 1\ndef total(x):\n    return len(x) + add(x)",
            "def add(x):\n    return len(x)",
            "len",
        ),
        ("B = 1\ndef total(x):\n    return B + add(x)", "A, B = 1, 2\ndef add(x):\n    return A", "B"),
    ],
)
def test_a_built_in_and_an_unpacked_name_cannot_be_renamed(cart, tax, name):
    assert drop_of(shop(cart=f"from .tax import add\n{cart}\n", tax=tax)) == ("name_clash", name)


def test_the_last_star_import_wins_and_a_standard_one_is_made_explicit():
    cart = "from .old import *\nfrom .new import *\nfrom math import *\ndef total(x):\n    return floor(x * RATE)\n"
    recording = shop(cart=cart, old="RATE = 1", new="from .inner import *", inner="RATE = 2")
    assert (
        program_of(recording) == "from math import floor\n\nRATE = 2\n\n\ndef total(x):\n    return floor(x * RATE)\n"
    )


def test_star_imports_are_searched_without_parsing_their_modules_again(monkeypatch):
    files = {f"big.m{n}": f"def f{n}(): pass\n" for n in range(8)}
    files["big"] = "".join(f"from {name} import *\n" for name in files)
    parsed = []
    monkeypatch.setattr(names, "_MODULES_AT_ONCE", 2)
    monkeypatch.setattr(names, "parse_quietly", lambda text: parsed.append(text) or ast.parse(text))
    known = names.Names({name: SourceFile(name, "big", text, {}, True) for name, text in files.items()})
    assert [known.attribute("big", f"f{n}").module.file.module for n in range(8)] == [*files][:8]
    assert len(parsed) < 4 * len(files)


def test_a_function_may_hide_the_submodule_of_its_name():
    recording = shop(
        __init__="from .add import add",
        add="def add(x):\n    return x + 1\n",
        cart="from shop import add\ndef total(x):\n    return add(x)\n",
    )
    assert program_of(recording) == "def add(x):\n    return x + 1\n\n\ndef total(x):\n    return add(x)\n"


def test_imports_may_start_from_a_deeper_folder_than_the_files_are_named_from():
    sources = {"app.tax": "RATE = 2\n", "app.cart": "from tax import RATE\ndef total(x):\n    return x * RATE\n"}
    recording = Recording({name: SourceFile(name, "app", text, {}, True) for name, text in sources.items()})
    (draft,) = extract_all(recording)["app.cart.total"].drafts
    assert draft.program.text == "RATE = 2\n\n\ndef total(x):\n    return x * RATE\n"


@pytest.mark.parametrize(
    ("module", "expression", "header"),
    [
        ("import xml.dom\nimport xml.sax", "xml.sax.parseString", "import xml.sax"),
        ("import numpy as np", "np.sqrt", "import numpy as np"),
        ("from typing_extensions import get_args", "get_args", "from typing import get_args"),
        (
            "try:\n  from math import absent as f\nexcept:\n  from math import sin as f",
            "f",
            "from math import sin as f",
        ),
        ("try:\n  from speedups import f\nexcept:\n  def f(x):\n    return x", "f", "def f(x):\n  return x"),
    ],
)
def test_a_name_gets_the_import_or_the_fallback_that_needs_no_other_package(module, expression, header):
    function = f"def total(x):\n    return {expression}(x)\n"
    assert program_of(shop(cart=f"{module}\n{function}")) == f"{header}\n\n\n{function}"


def test_what_runs_as_the_program_loads_follows_all_that_it_needs():
    cart = """
        def square(x):
            return TABLE[x] if x < 0 else x * FACTOR
        FACTOR = 3
        TABLE = [square(2)]
        def total(x):
            return square(x)
    """
    assert program_of(shop(cart=cart)) == code("""
        def square(x):
            return TABLE[x] if x < 0 else x * FACTOR


        FACTOR = 3
        TABLE = [square(2)]


        def total(x):
            return square(x)
    """)


def test_recorded_facts_settle_what_the_source_leaves_open():
    cart = """
        if FAST:
            def add(x):
                return x + 1
        else:
            def add(x):
                return x + 2
        for LIMIT in range(10):
            pass
        def total(x):
            return min(add(x), LIMIT)
    """
    assert drop_of(shop(cart=cart)) == ("needs_module_state", "LIMIT")
    facts = {"add": Fact("shop.cart", "add", line=2), "LIMIT": Fact(value="9")}
    assert program_of(shop(facts, cart=cart)) == code("""
        def add(x):
            return x + 1


        LIMIT = 9


        def total(x):
            return min(add(x), LIMIT)
    """)
    assert drop_of(shop({"LIMIT": Fact(value="{}")}, cart=cart)) == ("needs_module_state", "LIMIT")


def test_an_annotation_brings_its_alias_or_else_is_postponed():
    cart = """
        from typing import Sequence
        from absent import Money
        Prices = Sequence[int]
        def total(prices: Prices) -> Money:
            return sum(prices)
    """
    assert program_of(shop(cart=cart)) == code("""
        from __future__ import annotations
        from typing import Sequence

        Prices = Sequence[int]


        def total(prices: Prices) -> Money:
            return sum(prices)
    """)


def test_decorators_that_change_no_result_are_left_out():
    cart = """
        import functools
        from absent import deprecated
        def listed(function):
            ALL.append(function)
            return function
        @functools.cache
        def double(x):
            return 2 * x
        @listed
        @deprecated("soon")
        @functools.lru_cache(8)
        def total(x):
            return double(x)
    """
    assert program_of(shop(cart=cart)) == code("""
        import functools


        @functools.cache
        def double(x):
            return 2 * x


        def total(x):
            return double(x)
    """)


# Reasons for dropping a function.


@pytest.mark.parametrize(
    ("module", "body", "reason", "detail"),
    [
        ("import time", "return time.time() + x", "depends_on_environment", "time.time"),
        ("from os import getcwd", "return getcwd() + x", "depends_on_environment", "os.getcwd"),
        ("", "return open(x).read()", "depends_on_environment", "open"),
        ("N = 0", "global N; N += x", "mutates_globals", "N"),
        ("SEEN = []", "SEEN.append(x)", "mutates_globals", "SEEN"),
        ("import requests", "return requests.get(x)", "needs_other_modules", "requests"),
        ("from shop import tax", "return vars(tax)[x]", "needs_other_modules", "shop.tax"),
        ("", "import yaml; return yaml.load(x)", "needs_other_modules", "yaml"),
        ("", "from .tax import add; return add(x)", "needs_other_modules", ".tax.add"),
        ("RATES = {}\nRATES['a'] = 1", "return RATES[x]", "needs_module_state", "RATES"),
        ("if __name__ == '__main__':\n    RATE = 1", "return RATE * x", "needs_module_state", "RATE"),
        ("from absent import retry\n@retry(3)", "return x", "decorated", "@retry"),
        ("FIRST = total(0)", "return x or FIRST", "unusual_layout", "FIRST would have to follow total"),
        ("", "raise NotImplementedError(x)", "constant_passes", "its body does nothing with its arguments"),
        ("", "return 1", "constant_passes", "its body does nothing with its arguments"),
    ],
)
def test_a_function_that_cannot_stand_alone_is_dropped(module, body, reason, detail):
    assert drop_of(shop(cart=f"{module}\ndef total(x):\n    {body}\n", tax=TAX)) == (reason, detail)


@pytest.mark.parametrize(
    ("module", "body"),
    [
        ("import time", "return x if x else time.time()"),  # the fuzzer discards the calls that take this branch
        ("import os.path", "return os.path.join(x, x)"),
        ("import numpy as np", "return np.append(x, x)"),
        ("_CACHE = {}", "return _CACHE.setdefault(x, x)"),
    ],
)
def test_what_only_looks_impure_is_kept(module, body):
    assert drafts_of(shop(cart=f"{module}\ndef total(x):\n    {body}\n"))


def test_a_path_is_a_value_until_it_is_asked_about_the_disk():
    require_no_files("import pathlib\npathlib.Path(x).suffix", "")
    require_no_files("x.exists()", "")
    with pytest.raises(Unsuitable) as raised:
        require_no_files("x.exists()", "pathlib.Path('a')")
    assert raised.value.args == ("depends_on_environment", "pathlib.Path.exists")


def test_a_function_is_screened_by_its_own_text():
    cart = f'''
        def _hidden(x):
            return x
        async def fetch(x):
            """Return what was asked for."""
            return x
        def silent(x):
            return x
        def add_tax(x):
            """Add the tax."""
            return x
        def constant():
            """Return the usual rate."""
            return RATE
        def sprawl(x):
            """Return many copies."""
            return [{"x, " * 120}]
        class Cart:
            def __repr__(self):
                return str(self)
    '''
    functions = extract_all(shop(cart=cart), describe_by_examples=False)
    assert {task_id: (function.reason, function.detail) for task_id, function in functions.items()} == {
        "shop.cart._hidden": ("private", "_hidden"),
        "shop.cart.fetch": ("async", "a standalone problem's tests cannot await it"),
        "shop.cart.silent": ("no_docstring", "it has none"),
        "shop.cart.add_tax": ("no_docstring", "it says no more than the name"),
        "shop.cart.constant": ("too_few_calls", "it takes no arguments"),
        "shop.cart.sprawl": ("thin_docstring", "3 words for 122 statements and expressions"),
        "shop.cart.Cart.__repr__": ("special_method", "__repr__"),
    }


def test_a_docstring_is_the_description_without_its_import_of_the_function():
    cart = '''
        def total(x):
            """Return the sum of the prices.

            >>> from shop.cart import total
            >>> total([1])
            1
            """
            return sum(x)
        def count(x):
            return len(x)
    '''
    (described,) = drafts_of(shop(cart=cart))
    assert described.description == "Return the sum of the prices.\n\n>>> total([1])\n1"
    assert described.docstring_origin == BY_AUTHOR
    (undescribed,) = drafts_of(shop(cart=cart), "count")
    assert (undescribed.description, undescribed.docstring_origin) == ("", BY_EXAMPLES)


def test_the_limits_on_length():
    cart = 'from .tax import gross\ndef total(x):\n    """Return the price with its tax."""\n    return gross(x)\n'
    recording = shop(cart=cart, tax=TAX)
    assert drop_of(recording, max_solution_characters=10) == ("too_long", "its body has 20 characters")
    assert drop_of(recording, max_prompt_characters=10) == ("too_long", "its docstring has 41 characters")
    assert drop_of(recording, max_prompt_characters=50, max_solution_characters=50) == (
        "too_long",
        "with what it needs",
    )


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("def f(:", "shop.tax: invalid syntax (<unknown>, line 1)"),
        (UNREADABLE, "shop.tax is over 1 MiB, or not text in the encoding that it states"),
    ],
)
def test_an_unreadable_module_is_dropped_with_the_functions_that_need_it(text, detail):
    recording = shop(cart="from .tax import add\ndef total(x):\n    return add(x)\n", tax=text)
    drops = {task_id: (function.reason, function.detail) for task_id, function in extract_all(recording).items()}
    assert drops == dict.fromkeys(["shop.cart.total", "shop.tax"], ("unreadable_source", detail))


def test_a_programs_licence_is_that_of_all_its_code():
    recording = shop(
        cart="from . import tax, fee\ndef total(x):\n    return x * tax.RATE + fee.FEE\ndef own(x):\n    return x\n",
        tax="# SPDX-License-Identifier: GPL-3.0-only\nRATE = 2\n",
        fee="FEE = 1\n",
    )
    recording.folder_licenses.update({"shop.tax": "ISC", "shop.fee": "Apache-2.0"})
    assert drafts_of(recording)[0].license == "MIT AND GPL-3.0-only AND Apache-2.0"
    assert drop_of(recording, licenses=("MIT",)) == ("license", "MIT AND GPL-3.0-only AND Apache-2.0")
    assert drafts_of(recording, "own", licenses=("MIT",))[0].license == "MIT"
    assert drop_of(recording, "own", licenses=("ISC",)) == ("license", "MIT")


# Classes.

CART = '''
class Base:
    def count(self):
        return len(self.prices)

    def unused(self):
        return 0

class Cart(Base):
    """Things to buy.

    This paragraph is not for a prompt.
    """
    FEE = 1
    UNUSED = 2

    def __init__(self, prices: list[int]):
        self.prices = prices

    def total(self):
        return sum(self.prices) + self.FEE * self.count()

    def add(self, price):
        self.prices.append(price)
'''


def test_a_method_comes_with_its_own_constructor_and_then_with_a_plain_one():
    whole, plain = drafts_of(shop(cart=CART), "Cart.total")
    assert whole.program.text == code('''
        class Base:
            def count(self):
                return len(self.prices)


        class Cart(Base):
            """Things to buy."""

            FEE = 1

            def __init__(self, prices: list[int]):
                self.prices = prices

            def add(self, price):
                self.prices.append(price)

            def total(self):
                return sum(self.prices) + self.FEE * self.count()
    ''')
    assert (whole.builders, whole.constructor_types) == (["add"], None)
    assert whole.other_docstrings == {"Cart": "Things to buy.\n\nThis paragraph is not for a prompt."}
    assert plain.program.text == code('''
        class Base:
            def count(self):
                return len(self.prices)


        class Cart(Base):
            """Things to buy."""

            def __init__(self, prices):
                self.prices = prices

            FEE = 1

            def total(self):
                return sum(self.prices) + self.FEE * self.count()
    ''')
    assert (plain.builders, plain.constructor_types) == ([], {"prices": "list[int]"})


BOX = """
from absent import Widget

class Box(Widget):
    def __init__(self, width: int, height):
        self.width = width
        self._height = float(height)
        self.volume = width * height

    def area(self):
        return self.width * self._height

    def depth(self):
        return self.volume / self.width

    def drawn(self):
        return self.draw() + self.width

    def height(self):
        return self._height
"""


def test_a_class_whose_base_is_out_of_reach_comes_bare():
    (bare,) = drafts_of(shop(cart=BOX), "Box.area")
    assert bare.program.text == code("""
        class Box:
            def __init__(self, height, width):
                self._height = height
                self.width = width

            def area(self):
                return self.width * self._height
    """)
    assert bare.constructor_types == {"height": "float", "width": "int"}
    # The reason given is that of the first form.
    assert drop_of(shop(cart=BOX), "Box.drawn") == ("needs_other_modules", "absent")


@pytest.mark.parametrize("method", ["depth", "height"])
def test_an_attribute_that_is_worked_out_or_only_returned_needs_a_recorded_object(method):
    recording = shop(cart=BOX)
    assert not extract_all(recording)[f"shop.cart.Box.{method}"].drafts
    state = "{'width': 2, '_height': 3.0, 'volume': 6}"
    record_calls(recording, "Box.area", {"self": "own('shop.cart', 'Box')(2, 3)", "self__state": state})
    (draft,) = drafts_of(recording, f"Box.{method}")
    assert draft.objects == {"depth": ["Box(6, 2)"], "height": ["Box(3.0)"]}[method]
    assert not draft.is_traced


def test_a_getter_is_kept_only_if_a_builder_changes_its_attribute():
    cart = """
        class Cart:
            def __init__(self, owner):
                self.owner = owner
                self.prices = []
            def add(self, price):
                self.prices.append(price)
            def get_owner(self):
                return self.owner
            def get_prices(self):
                return self.prices
    """
    assert len(drafts_of(shop(cart=cart), "Cart.get_prices")) == 1
    detail = "it gives back an attribute that would be drawn at random"
    assert drop_of(shop(cart=cart), "Cart.get_owner") == ("identity_passes", detail)


def test_an_optional_method_that_cannot_be_copied_becomes_a_stub():
    cart = """
        import absent
        RATE = 2
        class Cart:
            def total(self, x):
                return self.net(x)
            def net(self, x):
                return x or self.quote()
            def quote(self):
                return RATE * helper()
        def helper():
            return absent.quote()
    """
    assert program_of(shop(cart=cart), "Cart.total") == code("""
        class Cart:
            def net(self, x):
                return x or self.quote()

            def quote(*_, **__): raise SystemExit('Cart.quote')

            def total(self, x):
                return self.net(x)
    """)


def test_records_and_enums_keep_all_their_fields():
    cart = """
        import dataclasses, enum
        class Size(enum.Enum):
            SMALL = 1
            LARGE = 2
        @dataclasses.dataclass
        class Item:
            name: str
            size: Size
            def unused(self):
                return 0
        def total(item: Item):
            return item.size is Size.LARGE
    """
    assert program_of(shop(cart=cart)) == code("""
        from __future__ import annotations
        import dataclasses
        import enum


        class Size(enum.Enum):
            SMALL = 1
            LARGE = 2


        @dataclasses.dataclass
        class Item:
            name: str
            size: Size


        def total(item: Item):
            return item.size is Size.LARGE
    """)


def test_a_property_comes_without_its_setter():
    cart = """
        from functools import cached_property
        class Cart:
            def __init__(self, net):
                self.net = net
            @cached_property
            def total(self):
                return 2 * self.net
            @total.setter
            def total(self, value):
                self.net = value / 2
    """
    assert program_of(shop(cart=cart), "Cart.total") == code("""
        class Cart:
            def __init__(self, net):
                self.net = net

            @property
            def total(self):
                return 2 * self.net
    """)


# Recorded calls.


def test_recorded_calls_use_the_programs_names_and_lose_the_arguments_that_it_cannot_build():
    items = """
        from absent import Model
        class Item:
            def __init__(self, price):
                self.price = price
            def discount(self, amount):
                self.price -= amount
        class Row(Model):
            pass
    """
    recording = shop(cart="Item = 1\ndef total(item, count):\n    return item.price * count * Item\n", items=items)
    built = {"item": "built(own('shop.items', 'Item')(3), _.discount(1))", "count": "2"}
    record_calls(recording, "total", built, built, {"item": "own('shop.items', 'Row')()", "count": "5"})
    (draft,) = drafts_of(recording)
    assert draft.is_traced
    assert draft.calls == [{"item": "built(Item_2(3), _.discount(1))", "count": "2"}, {"count": "5"}]
    assert draft.program.text == code("""
        Item = 1


        class Item_2:
            def __init__(self, price):
                self.price = price

            def discount(self, amount):
                self.price -= amount


        def total(item, count):
            return item.price * count * Item
    """)


def test_a_recorded_object_is_rebuilt_for_each_form_of_its_class():
    recording = shop(cart=CART)
    of_subclass = {"self": "own('shop.sale', 'SaleCart')([1])", "self__state": "{'prices': [1]}"}
    record_calls(recording, "Cart.total", of_subclass, {"self": "own('shop.cart', 'Cart')([2])", "self__state": "{}"})
    record_calls(recording, "Cart.add", {"self__state": "{'prices': [3]}", "price": "4"})
    whole, plain = drafts_of(recording, "Cart.total")
    assert whole.calls == [{"self": "Cart([1])"}, {"self": "Cart([2])"}]
    assert whole.objects == ["Cart([1])", "Cart([2])"]
    assert whole.borrowed_values["price"] == ["4"]
    assert plain.calls == [{"self": "Cart([1])"}, {}]
    assert plain.objects == ["Cart([1])", "Cart([3])"]


def test_only_a_specific_parameter_borrows_values_from_other_modules():
    function = "def total(price, value):\n    return price * value\n"
    recording = shop(cart=function, tax=function)
    record_calls(recording, "total", {"price": "3", "value": "4"})
    functions = extract_all(recording)
    assert functions["shop.cart.total"].drafts[0].borrowed_values == {"price": ["3"], "value": ["4"]}
    assert functions["shop.tax.total"].drafts[0].borrowed_values == {"price": ["3"], "value": []}


def test_many_calls_are_thinned_evenly():
    recording = shop(cart="def total(x):\n    return x\n")
    record_calls(recording, "total", *({"x": str(number)} for number in range(3 * MOST_CALLS)))
    assert drafts_of(recording)[0].calls == [{"x": str(number)} for number in range(0, 3 * MOST_CALLS, 3)]


def test_uncalled_functions_are_taken_only_on_request_and_never_from_a_library():
    cart = "def total(x):\n    return x + 1\ndef total(x):\n    return x + 2\ndef other(x):\n    return x\n"
    recording = shop(cart=cart, tax=TAX)
    assert program_of(recording) == "def total(x):\n    return x + 2\n"
    record_calls(recording, "total", {"x": "1"})
    assert program_of(recording) == "def total(x):\n    return x + 1\n"  # the one that ran
    assert list(extract_all(recording, includes_uncalled=False)) == ["shop.cart.total"]

    recording.files["shop.cart"] = dataclasses.replace(recording.files["shop.cart"], in_project=False)
    recording.libraries["shop"] = Origin("library 2.0", "ISC")
    assert list(extract_all(recording)) == ["shop.tax.gross"]
    sources = {task_id: function.source for task_id, function in extract_all(recording, libraries=True).items()}
    assert sources == {"shop.cart.total": "library 2.0", "shop.tax.gross": "shop 1.0"}


def test_calls_from_several_projects_are_pooled():
    def called_with(numbers, in_project):
        calls = [{"x": str(number)} for number in numbers]
        draft = Draft("f", split_program("def f(x):\n    return x\n"), calls=calls, is_traced=bool(calls))
        return Function("shop.f", "shop 1.0", in_project, "", (draft,))

    dropped = Function("shop.f", "shop 1.0", True, "", reason="too_long")
    assert pool_calls(called_with([1, 2], True), called_with([2, 3], False)) == called_with([1, 2, 3], True)
    assert pool_calls(called_with([], True), called_with(range(999), False)) == called_with(range(MOST_CALLS), True)
    assert pool_calls(called_with([1], False), dropped) == called_with([1], False)
    assert pool_calls(dropped, called_with([1], False)) == called_with([1], True)


# Layouts.


def test_a_program_is_cut_around_its_last_docstring():
    function = split_program('N = 1\ndef f(\n    x,\n):\n    """Add\n    one."""\n\n# why\n    return x + N\n')
    assert function == Program(
        "N = 1\ndef f(\n    x,\n):\n", '    """Add\n    one."""\n', "    # why\n    return x + N\n", ""
    )
    assert stops_of(function) == PAPER_STOPS

    method = split_program("class A:\n\tdef f(self):\n\t\t# why\n\t\treturn self\n")
    assert method == Program("class A:\n\tdef f(self):\n", "", "\t\t# why\n\t\treturn self\n", "\t")
    assert "\n\tdef" in stops_of(method)


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("def f(x): return x\n", "its body shares a line with its signature or docstring"),
        ('def f(x):\n    """Text."""; return x\n', "its body shares a line with its signature or docstring"),
        ('def f(x):\n    return x + """\nprint"""\n', "its body holds the stop sequence '\\nprint'"),
    ],
)
def test_a_body_that_no_sample_could_be_is_refused(text, detail):
    with pytest.raises(Unsuitable) as raised:
        split_program(text)
    assert raised.value.args == ("unusual_layout", detail)


# Trimming.

UNTRIMMED = '''
import json
from math import ceil, floor


class Item:
    def __init__(self, price):
        self.price = price


class Cart:
    UNUSED = 1

    def __len__(self):
        return 1

    def quote(*_, **__): raise SystemExit('Cart.quote')

    def rare(self):
        return floor(self.quote())

    def net(self, x):
        """Return the net price."""
        # usually the first
        return x or self.rare()

    def total(self, x):
        # rounded up
        return ceil(self.net(x))
'''


def test_trimming_keeps_what_the_function_names_and_what_the_test_runs():
    program = split_program(code(UNTRIMMED))
    assert trim_program(program, "Cart().total(1)", {"Cart.net"}, 4000).text == code('''
        from math import ceil, floor


        class Cart:
            def rare(self):
                return floor(self.quote())

            def net(self, x):
                """Return the net price."""
                # usually the first
                return x or self.rare()

            def total(self, x):
                # rounded up
                return ceil(self.net(x))
    ''')
    wider = trim_program(program, "Cart().total(Item(1).price)", {"Cart.__len__"}, 4000).text
    assert "class Item:\n    def __init__(self, price):" in wider and "def __len__" in wider
    assert "class Item:\n    pass\n" in trim_program(program, "isinstance(1, Item)", set(), 4000).text


def test_a_prompt_that_is_still_too_long_loses_comments_and_the_methods_that_never_ran():
    assert trim_program(split_program(code(UNTRIMMED)), "Cart().total(1)", {"Cart.net"}, 100).text == code("""
        from math import ceil


        class Cart:
            def net(self, x):
                return x or self.rare()

            def total(self, x):
                # rounded up
                return ceil(self.net(x))
    """)

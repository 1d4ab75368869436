"""The prompt of a problem that lives in its project, on small sources and on real files. There is no sandbox."""

import ast
import builtins
import random
import re
import textwrap
from pathlib import Path

import pytest

from codexlab.data_pipeline.factory.extract.in_file import program_in_file
from codexlab.data_pipeline.factory.extract.modules import is_overload
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.data_pipeline.factory.records import SourceFile
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.names import global_names
from codexlab.pysource.syntax import FUNCTIONS, body_without_docstring


def code(text):
    return textwrap.dedent(text).lstrip("\n")


def in_file(name="total", most_characters=4000, **sources):
    """Return the last function of this name in `shop.cart`. The package has a module for each keyword."""
    files = {"shop": SourceFile("shop", "shop", "", {}, True)}
    for short_name, source in sources.items():
        module = "shop" if short_name == "__init__" else f"shop.{short_name}"
        files[module] = SourceFile(module, "shop", code(source), {}, True)
    files["library"] = SourceFile("library", "", "def borrowed(amount):\n    return amount\n", {}, False)
    names = Names(files)
    module = names.module("shop.cart")
    top_name, _, method = name.partition(".")
    statement = module.bindings[top_name][-1]
    function = next(node for node in statement.body if getattr(node, "name", "") == method) if method else statement

    result = program_in_file(names, Definition(module, statement, top_name), function, most_characters)
    assert ast.dump(result.program.function()) == ast.dump(function)
    assert len(result.program.prompt) <= most_characters
    return result


def prompt_of(name="total", most_characters=4000, **sources):
    return in_file(name, most_characters, **sources).program.prompt


def test_a_prompt_reads_like_its_file_under_the_signatures_from_other_files():
    result = in_file(
        cart='''
            """A shopping cart.

            More about it.
            """
            from __future__ import annotations

            import os
            from typing import TYPE_CHECKING

            from library import borrowed
            from . import tax

            if TYPE_CHECKING:
                from .models import Item

            # In cents.
            FEE = int(os.environ["FEE"])  # set by the shop
            UNUSED = 3

            async def total(items: list[Item]) -> int:
                """Add up the prices."""
                return borrowed(tax.gross(sum(_cents(item.cost()) for item in items))) + FEE

            def _cents(amount):
                return round(amount * 100)

            def clear(items):
                """Empty the cart."""
                items.clear()
            ''',
        models='''
            class Base:
                def cost(self) -> float:
                    """What it costs.

                    In detail.
                    """
                    return 1.0

                def unmentioned(self): ...

            class Item(Base):
                """One line of an order."""
                price: int
                size: "Size"

            class Size(enum.Enum):
                SMALL = 1
            ''',
        tax="def gross(net):\n    return net * 2\n",
    )
    assert result.program.prompt == code('''
        # shop/models.py
        # class Base:
        #     def cost(self) -> float:
        #         """What it costs."""
        # class Item(Base):
        #     """One line of an order."""
        #     price: int
        #     size: "Size"
        # class Size(enum.Enum):
        #     SMALL = 1

        # shop/tax.py
        # def gross(net):
        #     ...

        """A shopping cart."""

        from __future__ import annotations

        import os
        from typing import TYPE_CHECKING

        from library import borrowed
        from . import tax

        if TYPE_CHECKING:
            from .models import Item

        # In cents.
        FEE = int(os.environ["FEE"])  # set by the shop


        def _cents(amount):
            return round(amount * 100)


        # def clear(items):
        #     """Empty the cart."""


        async def total(items: list[Item]) -> int:
            """Add up the prices."""
        ''')
    assert [module.file.module for module in result.modules] == ["shop.cart", "shop.models", "shop.tax"]


@pytest.mark.parametrize(
    ("imports", "statement"),
    [
        ("from shop import gross", "return gross(net)"),
        ("from shop import renamed", "return renamed(net)"),
        ("from shop.everything import *", "return gross(net)"),
        ("from shop.tax import gross as other", "return other(net)"),
        ("import shop.tax", "return shop.tax.gross(net)"),
        ("import shop.tax as duty", "return duty.gross(net)"),
        ("from shop import tax", "return tax.gross(net)"),
        ("try:\n    from .tax import gross\nexcept ImportError:\n    gross = None", "return gross(net)"),
        ("", "from .tax import gross; return gross(net)"),
        ("from .tax import gross", "return [gross for gross in net], gross(net)"),
    ],
)
def test_every_kind_of_import_is_followed(imports, statement):
    prompt = prompt_of(
        cart=f"{imports}\ndef total(net):\n    {statement}\n",
        __init__="from . import tax\nfrom .tax import gross, gross as renamed",
        everything="from .tax import *\nfrom .cart import *",
        tax="async def gross(net, rate=20):\n    return net * rate",
    )
    assert "# shop/tax.py\n# async def gross(net, rate=20):\n" in prompt
    assert imports in prompt
    assert "net * rate" not in prompt
    assert ("# from .tax import gross as renamed" in prompt) == ("renamed" in imports)


def test_a_method_comes_last_after_the_members_that_it_uses():
    prompt = prompt_of(
        "Cart.total",
        cart='''
            from .base import Base, Client

            class Cart(Base):
                """Some items."""

                limit = 3

                def __init__(self, client: Client):
                    self.client = client

                @property
                def total(self):
                    """Add up."""
                    return self._rounded(self.client.fetch(self.owner)) + self.discount + self.inherited()

                @total.setter
                def total(self, value):
                    self.forced = value

                def _rounded(self, amount):
                    return round(amount)

                def load(self):
                    self.discount = secret_formula()
            ''',
        base="""
            class Base:
                def __init__(self, owner):
                    check(owner)
                    self.owner = owner.strip()

                def inherited(self):
                    return 1

            class Client:
                def fetch(self, key):
                    return 2
            """,
    )
    assert prompt == code('''
        # shop/base.py
        # class Base:
        #     def __init__(self, owner):
        #         self.owner = owner.strip()
        #     def inherited(self):
        #         ...
        # class Client:
        #     def fetch(self, key):
        #         ...

        from .base import Base, Client


        class Cart(Base):
            """Some items."""

            limit = 3

            def __init__(self, client: Client):
                self.client = client

            def _rounded(self, amount):
                return round(amount)

            def load(self):
                self.discount = ...

            @property
            def total(self):
                """Add up."""
        ''')


def test_a_mixin_is_shown_what_its_subclass_provides():
    cart = """
        class Priced:
            def total(self):
                return self.price * 2

        class Item(Priced):
            def __init__(self, price):
                self.price = price
        """
    prompt = prompt_of("Priced.total", cart=cart)
    assert prompt.startswith("class Item(Priced):\n    def __init__(self, price):\n        self.price = price\n")


def test_a_helper_is_shown_even_if_its_signature_reads_like_the_body():
    prompt = prompt_of(cart="def _add(items):\n    items.sort()\ndef total(items):\n    _add(items)")
    assert prompt.startswith("def _add(items):\n    items.sort()\n")


@pytest.mark.parametrize(
    ("docstring", "shown"),
    [
        (r'r"""Split at \n or "quotes" """', r'Split at \n or "quotes"'),
        ('"""Round it.\n    Args:\n        x: A number."""', "Round it."),
        ('"""Args:\n        x: A number."""', None),
        (f'"""Round it. {"Word " * 90}"""', "Round it."),
    ],
    ids=["escapes", "sections", "only_sections", "long"],
)
def test_a_neighbour_keeps_the_start_of_its_docstring(docstring, shown):
    program = in_file(cart=f"def other(x):\n    {docstring}\n    return 1\ndef total(x):\n    return x").program
    outline = "".join(line[2:] for line in program.text.splitlines(keepends=True) if line.startswith("# "))
    assert ast.get_docstring(ast.parse(outline + "    ...").body[0]) == shown


def test_a_long_constructor_keeps_the_lines_that_set_what_the_method_uses():
    settings = "".join(f"        self.field_{number} = size + {number}\n" for number in range(100))
    cart = f"class Cart:\n    def __init__(self, size):\n{settings}    def total(self):\n        return self.field_70\n"
    assert "(self, size):\n        self.field_70 = size + 70\n\n    def total" in prompt_of("Cart.total", cart=cart)


@pytest.mark.parametrize(
    ("value", "start", "end"),
    [
        (repr({f"key{number}": number for number in range(900)}), "{\n    'key0': 0,", "    ...: ...,\n}"),
        (f"frozenset({list(range(900))})", "frozenset([\n    0,\n    1,", "    ...,\n])"),
        (f"dict({', '.join(f'key{number}=1' for number in range(900))})", "dict(\n    key0=1,", "    # ...\n)"),
        (repr([list(range(900))] * 2), "[\n    [...],", "    [...],\n]"),
        (repr("word " * 900), "'word word", "' + ..."),
        (repr("word " * 900) + ".split()", "'word word", "' + ...).split()"),
        (" | ".join(["FLAG"] * 200), "...", "..."),
    ],
    ids=["dict", "call", "keywords", "nested", "string", "split", "other"],
)
def test_a_long_table_is_cut_to_its_first_entries(value, start, end):
    prompt = prompt_of(cart=f"TABLE = {value}\ndef total(key):\n    return TABLE[key]\n")
    shown = prompt.removeprefix("TABLE = ").removesuffix("\n\n\ndef total(key):\n")
    assert shown.lstrip("(").startswith(start)
    assert shown.endswith(end)
    assert len(prompt) < 200


def test_no_twin_or_copy_of_the_function_is_shown():
    prompt = prompt_of(
        cart='''
            async def total_later(things, fallback):
                """The same, but async."""
                if fallback:
                    return await total_later(things, None)
                return sum(thing.price * thing.count for thing in things)

            if FAST:
                def total(items, later):
                    return twin_secret(items)
            else:
                def total(items, later):
                    """Add up."""
                    if later:
                        return total_later(items, None)
                    return sum(item.price * item.count for item in items) or total([], later)
            '''
    )
    assert prompt == code('''
        # async def total_later(things, fallback):
        #     """The same, but async."""


        def total(items, later):
            """Add up."""
        ''')


def test_a_constructor_that_holds_the_body_shows_only_its_attributes():
    prompt = prompt_of(
        "Cart.reset",
        cart="""
            class Cart:
                def __init__(self):
                    self.items = []
                    self.count = 0

                def reset(self):
                    self.items = []
                    self.count = 0
            """,
    )
    assert "        self.items = ...\n        self.count = ...\n" in prompt


@pytest.mark.parametrize(
    ("source", "prompt", "body"),
    [
        ("def total(é): return é  # same", "def total(é):\n", "    return é  # same\n"),
        ('def total(x): "Doc é."; return x', 'def total(x):\n    "Doc é."\n', "    return x\n"),
        ('def total(x):\n\t"""Doc.\n\t"""; return x', 'def total(x):\n\t"""Doc.\n\t"""\n', "\treturn x\n"),
        ("def total(x):\n    # Why.\n    return x", "def total(x):\n", "    # Why.\n    return x\n"),
        (
            'if A:\n  @cache\n  def total(x):\n    return f"""a\n  {x}\n    b"""',
            "@cache\ndef total(x):\n",
            '  return f"""a\n  {x}\n    b"""\n',
        ),
    ],
)
def test_unusual_layouts_keep_their_meaning(source, prompt, body):
    program = in_file(cart=source).program
    assert (program.prompt, program.body) == (prompt, body)


def test_a_class_under_a_condition_is_moved_to_the_margin():
    cart = "try:\n    class Cart:\n        size = 1\n        def total(self): return self.size\nexcept E:\n    pass"
    assert prompt_of("Cart.total", cart=cart) == "class Cart:\n    size = 1\n\n    def total(self):\n"


def test_a_string_that_holds_a_stop_sequence_is_refused_and_not_changed():
    with pytest.raises(Unsuitable, match="stop sequence"):
        in_file(cart='def total(x):\n    return x + """\n# heading"""')


def test_a_signature_in_a_comment_does_not_declare_an_encoding():
    cart = "from .files import read\ndef total(x):\n    return read(x)"
    program = in_file(cart=cart, files="def read(encoding: str):\n    pass").program
    assert ast.parse(program.text.encode()).body[-1].name == "total"


def test_under_a_tight_budget_every_name_comes_before_any_detail():
    helpers = "".join(f'def step_{n}(x):\n    """{"Words. " * 20}"""\n    return x + {n}\n' for n in range(5))
    function = 'def total(x):\n    """Add up."""\n'
    cart = f"import os, sys\n{helpers}{function}    return step_0(step_1(step_2(step_3(step_4(sys.maxsize)))))"

    prompt = prompt_of(cart=cart, most_characters=190)
    assert re.findall(r"import.*|step_\d|Words", prompt) == ["import os, sys", *(f"step_{n}" for n in range(5))]
    assert prompt_of(cart=cart, most_characters=len(function)) == function
    with pytest.raises(Unsuitable) as refusal:
        in_file(cart=cart, most_characters=len(function) - 1)
    assert refusal.value.reason == "too_long"


def real_files(package):
    root = Path(__import__(package).__file__).parent.parent
    files = {}
    for path in sorted((root / package).rglob("*.py")):
        *folders, stem = path.relative_to(root).with_suffix("").parts
        module = ".".join(folders if stem == "__init__" else [*folders, stem])
        files[module] = SourceFile(module, ".".join(folders), path.read_text(encoding="utf-8"), {}, True)
    return files


def functions_of(module):
    for name, statements in module.bindings.items():
        for statement in statements:
            for node in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
                if isinstance(node, FUNCTIONS) and body_without_docstring(node) and not is_overload(node):
                    yield Definition(module, statement, name), node


@pytest.mark.slow
@pytest.mark.parametrize("package", ["asyncio", "email", "_pytest"])
def test_real_functions_get_fair_prompts_that_fit_and_do_not_leak(package):
    draws = random.Random(0)
    files = real_files(package)
    names = Names(files)
    functions = []
    for module_name in draws.sample(sorted(files), 8):
        functions += functions_of(names.module(module_name))

    made = 0
    for top, function in draws.sample(functions, 50):
        most_characters = draws.choice([600, 4000, 4000])
        try:
            program = program_in_file(names, top, function, most_characters).program
        except Unsuitable as unsuitable:
            assert (unsuitable.reason, most_characters) == ("too_long", 600)
            continue
        made += 1
        assert ast.dump(program.function()) == ast.dump(function)
        assert len(program.prompt) <= most_characters
        assert program_in_file(names, top, function, most_characters).program == program
        if len(program.body.split()) > 1:
            assert program.body.strip() not in re.sub(r"def \w+", "", program.signature)
        if len(program.prompt) < most_characters - 500:
            used = (global_names(function) - set(dir(builtins))) & set(top.module.bindings)
            assert used <= set(re.findall(r"\w+", program.prompt))
    assert made > 40

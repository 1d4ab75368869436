"""The record step's parts, on code that is spelt out here and so needs no sandbox."""

import json

from codexlab.data_pipeline.factory.record.files import file_rows, folder_licenses
from codexlab.data_pipeline.factory.record.inside.recorder import Recorder
from codexlab.data_pipeline.factory.record.origins import project_origin
from codexlab.data_pipeline.factory.record.storage import Summary, parse_recorded_lines
from codexlab.data_pipeline.factory.records import Fact, Origin

LIBRARY = """
def join(first, *rest, separator=" ", **options):
    return separator.join([first, *rest])

class Stack:
    def __init__(self, limit=8):
        self.items = []
    def push(self, item):
        self.items.append(item)
    def top(self):
        return self.items[-1]
"""


def record(test):
    """Return the (qualified name, arguments) of each call that the recorder reports."""
    calls = []

    class Scope:
        def watches(self, frame):
            return frame.f_code.co_filename == "library"

        def is_test(self, frame):
            return frame.f_code.co_filename == "test"

        def name_of(self, definition):
            return "Stack" if definition.__name__ == "Stack" else None

        def report(self, frame, arguments):
            calls.append((frame.f_code.co_qualname, arguments))

    namespace = {}
    exec(compile(LIBRARY, "library", "exec"), namespace)
    code = compile(test, "test", "exec")
    with Recorder(Scope()).recording():
        exec(code, namespace)
    return calls


def test_a_call_is_recorded_once_and_as_a_person_would_write_it():
    assert record("join('a'); join('a'); join('a', 'b', separator='-', flag=object())") == [
        ("join", {"first": "'a'"}),
        ("join", {"first": "'a'", "separator": "'-'", "rest": "('b',)"}),
    ]


def test_an_object_is_its_constructor_and_the_calls_that_changed_it():
    calls = record("stack = Stack(3); stack.push(1); stack.top(); stack.push(2); stack.top()")
    arguments = {"self": "built(Stack(limit=3), _.push(1), _.push(2))", "self__state": "{'items': [1, 2]}"}
    assert calls[-1] == ("Stack.top", arguments)


def test_a_long_run_of_like_calls_is_thinned():
    assert len(record("for number in range(1000): join(str(number))")) == 16 + len([32, 64, 128, 256, 512])


def test_a_projects_own_modules_are_found_by_their_import_names(tmp_path):
    for name in ("src/shop/__init__.py", "src/shop/cart.py", "src/shop/_vendor/six.py", "tests/util.py", "setup.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x = 1\n")
    assert {(row["module"], row["package"]) for row in file_rows(tmp_path)} == {("shop", "shop"), ("shop.cart", "shop")}

    assert folder_licenses(tmp_path) == {}
    (tmp_path / "src/shop/LICENSE").write_text("All rights reserved by the shop.")
    assert folder_licenses(tmp_path).keys() == {"shop", "shop.cart"}


def test_what_the_tests_imported_outranks_the_file_on_disk():
    def line(module, facts):
        return json.dumps(
            {"module": module, "package": "", "text": "N = 2 + 2", "facts": facts, "in_project": True, "path": ""}
        )

    files = parse_recorded_lines([line("sums", {"N": {"value": "4"}}), line("sums", {}), line("lib.sums", {})]).files
    assert {module: file.facts for module, file in files.items()} == {"sums": {"N": Fact(value="4")}}


def test_an_origin_comes_from_the_projects_metadata_and_survives_storage(tmp_path):
    assert project_origin(tmp_path, None, "My_Folder") == Origin("my-folder", "unknown")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "Shop"\nversion = "1.2"\nlicense = "mit"\n')
    origin = project_origin(tmp_path, None, "folder")
    assert origin == Origin("shop 1.2", "MIT")

    Summary(origin=origin, libraries={"shop": origin}).write(tmp_path)
    stored = Summary.read(tmp_path)
    assert stored.origin.license == stored.libraries["shop"].license == "MIT"

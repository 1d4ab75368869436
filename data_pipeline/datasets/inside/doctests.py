"""Runs the examples that were added to a docstring, as `doctest` would in a file that holds the problem."""

import doctest
import io
import sys
import types
from typing import Any, TextIO

_MODULE = "problem"


def main(request: dict[str, Any], channel: TextIO) -> None:
    """Run the docstring's last `count` examples after each of the `programs`, and raise at the first that fails."""
    examples = doctest.DocTestParser().get_examples(request["docstring"])[-request["count"] :]
    for program in request["programs"]:
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        exec(compile(program, f"<{_MODULE}>", "exec", dont_inherit=True), vars(module))

        test = doctest.DocTest(examples, vars(module), _MODULE, None, None, None)
        try:
            doctest.DebugRunner(verbose=False).run(test, out=io.StringIO().write)
        except doctest.DocTestFailure as failure:
            raise AssertionError(f"{failure.example.source.strip()} prints {failure.got.strip()}") from None
        except doctest.UnexpectedException as failure:
            raise failure.exc_info[1] from None

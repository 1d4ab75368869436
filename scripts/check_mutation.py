"""A second opinion on a dataset's tests, from mutants that codexlab's factory does not make, run through the grader.

    python scripts/check_mutation.py runs/problems --count 300

It prints the share of one-token mutants that the tests kill, and the share of problems whose tests pass some solution
that leaves out a step. No attempt is made to tell which of those solutions behave just as the reference does.
"""

import argparse
import ast
import copy
import difflib
import json
import random
import re
import textwrap
from collections.abc import Iterator

import codexlab
from codexlab.problems.problem import Problem
from codexlab.pysource.functions import body_indent
from codexlab.pysource.mutants import one_token_mutants

_MOST_TOKEN_MUTANTS = 8  # of one problem
_MESSAGE = re.compile(r"(warnings\.|warn\(|print\(|(self\.)?_?(log|logger|logging)\.)", re.IGNORECASE)
_TRANSFORMING_METHODS = {"strip", "lstrip", "rstrip", "lower", "upper", "title", "casefold", "capitalize", "replace"}
_TRANSFORMING_FUNCTIONS = {"sorted", "reversed", "abs", "round", "set"}
Edit = tuple[ast.AST, ast.AST]  # a node, and what takes its place


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--steps_only", action="store_true", help="Run no one-token mutants.")
    parser.add_argument("--survivors", action="store_true", help="Print the change of each mutant that survives.")
    options = parser.parse_args()
    rng = random.Random(0)
    problems = list(codexlab.load_problems(options.problems))
    problems = rng.sample(problems, min(options.count, len(problems)))

    token_mutants: list[tuple[Problem, str]] = []
    omissions: list[tuple[Problem, str]] = []
    for problem in problems:
        bodies = [] if options.steps_only else list(one_token_mutants(problem.canonical_solution))
        token_mutants += [(problem, body) for body in rng.sample(bodies, min(_MOST_TOKEN_MUTANTS, len(bodies)))]
        omissions += [(problem, body) for body in bodies_without_a_step(problem)]

    limits = codexlab.Limits(cpu_seconds=0.5)
    with codexlab.Verifier(problems, workers=options.workers, limits=limits, stop_at_first_failure=True) as verifier:
        token_survivors = _survivors(token_mutants, verifier)
        step_survivors = _survivors(omissions, verifier)
    if options.survivors:
        for problem, body in [*token_survivors, *step_survivors]:
            print(problem.task_id, _change(problem, body))

    figures = {
        "problems": len(problems),
        "mutants": len(token_mutants),
        "killed": 1 - len(token_survivors) / len(token_mutants) if token_mutants else None,
        "step_mutants": len(omissions),
        "step_mutants_killed": 1 - len(step_survivors) / len(omissions) if omissions else None,
        "pass_without_a_step": len({problem.task_id for problem, _ in step_survivors}) / len(problems),
    }
    print(json.dumps(figures))


def _survivors(mutants: list[tuple[Problem, str]], verifier: codexlab.Verifier) -> list[tuple[Problem, str]]:
    verdicts = verifier.check((problem.task_id, body) for problem, body in mutants)
    return [mutant for mutant, verdict in zip(mutants, verdicts, strict=True) if verdict.passed]


def bodies_without_a_step(problem: Problem) -> list[str]:
    """Return the reference's body with each step left out in turn. It shares no code with the factory's mutants."""
    function = _function_of(problem)
    if not function:
        return []
    docstring = ast.get_docstring(function) or ""
    bodies = []
    for old, new in _edits_under(ast.Module(function.body, []), function.name, docstring):
        copies = {id(old): new}  # `deepcopy` takes this for the copy of the old node
        bodies.append(_text(copy.deepcopy(function.body, copies), problem))

    # An optional parameter has no effect if the body begins by giving it its default.
    arguments = function.args
    names = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    defaults = dict(zip(reversed(names), reversed(arguments.defaults), strict=False))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        if default:
            defaults[argument.arg] = default
    for name, default in defaults.items():
        if re.search(rf"\b{name}\b", problem.canonical_solution):
            bodies.append(_text([*ast.parse(f"{name} = {ast.unparse(default)}").body, *function.body], problem))
    return list(dict.fromkeys(bodies))


def _function_of(problem: Problem) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """Return the function that the prompt ends with, or None if the solution is a whole program."""
    last = ast.parse(problem.prompt + problem.canonical_solution).body[-1]
    if isinstance(last, ast.ClassDef):
        last = last.body[-1]
    is_body = bool(body_indent(problem.canonical_solution))
    return last if is_body and isinstance(last, ast.FunctionDef | ast.AsyncFunctionDef) else None


def _edits_under(node: ast.AST, name: str, docstring: str) -> Iterator[Edit]:
    if _needs_no_test(node, docstring):
        return
    for new in _without_step(node, name):
        yield node, new
    for child in ast.iter_child_nodes(node):
        yield from _edits_under(child, name, docstring)


def _needs_no_test(node: ast.AST, docstring: str) -> bool:
    """A solution is still right without a message, or without an exception that the docstring does not speak of."""
    match node:
        case ast.Raise() | ast.Assert() | ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Expr():
            return bool(_MESSAGE.match(ast.unparse(node)))
        case ast.If(body=[*_, ast.Raise()], orelse=[]) | ast.ExceptHandler(body=[*_, ast.Raise()]):
            return not re.search(r"(?i)rais|error|exception", docstring)
        case ast.If() | ast.For():
            is_undocumented = [_needs_no_test(part, docstring) for part in (*node.body, *node.orelse)]
            return all(is_undocumented)
    return False


def _without_step(node: ast.AST, function_name: str) -> Iterator[ast.AST]:
    match node:
        case ast.If(test=test, body=body, orelse=orelse):
            yield ast.If(ast.Constant(False), body, orelse)
            if orelse and not isinstance(orelse[-1], ast.Raise):
                yield ast.If(test, body, [])
        case ast.For() | ast.AsyncFor() | ast.While():
            yield ast.If(ast.Constant(False), [node], node.orelse)
        case ast.ExceptHandler(type=caught, name=name):
            yield ast.ExceptHandler(caught, name, [ast.Raise()])
        case ast.IfExp(body=body, orelse=orelse):
            yield from (body, orelse)
        case ast.comprehension(ifs=[_, *_]):
            yield ast.comprehension(node.target, node.iter, [], node.is_async)
        case ast.BoolOp(op=operator, values=values):
            for index in range(len(values)):
                yield ast.BoolOp(operator, values[:index] + values[index + 1 :])
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _TRANSFORMING_METHODS:
            yield owner
        case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in (*_TRANSFORMING_FUNCTIONS, function_name):
            yield first
        case ast.Expr() | ast.AugAssign() | ast.Assign(targets=[ast.Subscript() | ast.Attribute()]):
            yield ast.If(ast.Constant(False), [node], [])
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if re.search(rf"\b{name}\b", ast.unparse(value)):
            yield ast.Pass()


def _text(body: list[ast.stmt], problem: Problem) -> str:
    statements = [statement for statement in body if not _is_docstring(statement)]
    return textwrap.indent("\n".join(map(ast.unparse, statements)), body_indent(problem.canonical_solution)) + "\n"


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _change(problem: Problem, body: str) -> str:
    """Return the lines that differ, once both solutions are laid out alike."""
    old, new = (ast.unparse(ast.parse(problem.prompt + text)) for text in (problem.canonical_solution, body))
    lines = difflib.ndiff(list(map(str.strip, old.splitlines())), list(map(str.strip, new.splitlines())))
    return "  ".join(line for line in lines if line[0] in "+-")


if __name__ == "__main__":
    main()

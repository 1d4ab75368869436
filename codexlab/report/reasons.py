"""What each reason for a drop means, and what would keep such a function. docs/problems.md lists the same reasons."""

from typing import NamedTuple


class Reason(NamedTuple):
    meaning: str
    hint: str = ""  # empty if nothing should keep it


_TRACE = "Use `problems trace`, which can keep a function inside its project."
_OWN_TESTS = "Add a test of it to the project, and use `problems trace`."
_FULLER_DOCSTRING = "Say in its docstring what it does with its arguments."
_MORE_INPUTS = "Add a doctest or a test whose answers differ."
_GIVEN_AWAY = "Pass --heldout_fraction 0 if you need no held-out split."
REASONS = {
    # The function's text.
    "private": Reason("Its or its class's name starts with `_`, and it has no docstring.", "Give it a docstring."),
    "special_method": Reason("It is a constructor, `__repr__` or the like, which is not called by name."),
    "no_docstring": Reason(
        "It has no docstring that says more than its name.",
        "Write one, or pass --describe_with MODEL or --describe_by_examples.",
    ),
    "unproven_docstring": Reason(
        "No solution that was written from a model's docstring for it passed its tests.",
        "Pass a stronger model as --describe_with or --solve_with.",
    ),
    "thin_docstring": Reason("Its docstring has too few words for so long a body.", _FULLER_DOCSTRING),
    "trivial": Reason("It teaches nothing: a getter, a setter or one forwarding call.", "--trivial keeps it."),
    "template": Reason("Several kept problems differ from it only in names and constants.", "--trivial keeps it."),
    "too_long": Reason(
        "Its prompt or its body is over the limit.", "Raise --max_prompt_characters or --max_solution_characters."
    ),
    "unusual_layout": Reason(
        "It cannot be cut into a prompt and a body.", "Start its body on a line of its own, below the docstring."
    ),
    "unreadable_source": Reason("Its file cannot be decoded or parsed.", "Check that this Python can compile it."),
    # What keeps it from standing alone.
    "async": Reason("It is async, and a standalone problem's tests cannot await it.", _TRACE),
    "decorated": Reason("It has a decorator that cannot stand alone.", _TRACE),
    "name_clash": Reason("It needs two different things that share a name.", "Rename one of them."),
    "needs_other_modules": Reason("It needs more than the standard library and NumPy.", _TRACE),
    "needs_module_state": Reason("It needs a value that its module works out as it loads.", _TRACE),
    "mutates_globals": Reason("It changes a global variable.", "Have it return the new value."),
    "depends_on_environment": Reason("It uses files, the clock, the network or the like.", _OWN_TESTS),
    "cannot_import": Reason(
        "Its module cannot be imported in the project's environment.",
        "Declare the missing dependency, and use `problems trace`, which installs it.",
    ),
    # Its inputs and its tests.
    "no_valid_input": Reason("No input was found that it accepts.", "Add annotations, a doctest or a test."),
    "unwritable_values": Reason("Its arguments or results cannot be written as Python source.", _OWN_TESTS),
    "too_few_calls": Reason("Too few inputs gave an answer.", "Add a doctest or a test, or lower --min_tests."),
    "too_slow": Reason("Finding its tests took too long.", "Add a doctest with small inputs."),
    "tests_fail": Reason(
        "The project's tests that reach it do not pass every time in the sandbox.",
        "Make them pass with no network or service.",
    ),
    "unstated_details": Reason(
        "It relies on wording, a table or a number that its prompt does not give.",
        "State them in its docstring, or raise --max_added_examples.",
    ),
    "low_coverage": Reason("Its tests leave too much of it unrun.", "Add a doctest or a test for the other branches."),
    "weak_tests": Reason(
        "Its tests pass a solution that leaves out a step.", "Add a test that needs that step, or pass --weak_tests."
    ),
    "untested_exception": Reason(
        "No test raises an exception that its docstring promises.", "Add a doctest or a test that raises it."
    ),
    "low_mutation_score": Reason("Its tests pass too many wrong solutions.", "Lower --min_mutation_score."),
    "constant_passes": Reason("Its tests pass a body that returns a constant.", _MORE_INPUTS),
    "identity_passes": Reason("Its tests pass a body that returns one of its arguments.", _MORE_INPUTS),
    "tests_in_docstring": Reason("Its docstring shows every one of its tests.", "Add a test with other inputs."),
    "reference_fails": Reason("Its own solution fails in the sandbox.", "Its detail has the error."),
    "example_fails": Reason(
        "An example that was added to its docstring fails as a doctest.",
        "Check that `doctest` can parse its docstring, or pass --max_added_examples 0.",
    ),
    "internal_error": Reason("One of codexlab's own steps failed on it.", "Its detail has the error."),
    "not_deterministic": Reason(
        "Its answer changes with the date, the time zone, a set's order or a seed.",
        "Take the time or the seed as an argument, and sort sets.",
    ),
    # Exercises that a model wrote.
    "no_signature": Reason("The model gave it no signature with type hints."),
    "no_example": Reason("The model gave it no example that can be checked."),
    "wrong_example": Reason("Its solutions confirm none of the model's own examples."),
    "no_agreement": Reason("Too few of its solutions give the same answers."),
    "unused_parameter": Reason("Its solution ignores a parameter."),
    "solves_benchmark": Reason("Its solution passes the tests of a benchmark's problem."),
    "same_behaviour": Reason("Its solution passes the tests of an earlier exercise."),
    # Imported rows.
    "no_tests": Reason("Its row has no tests, and its statement no examples."),
    "no_solution": Reason("Its row has no solution in Python 3."),
    "no_function": Reason("No solution defines the function that its tests call."),
    "test_split": Reason("It is in a benchmark's test split.", "Pass --test_splits if you never score on it."),
    # The screen and the split.
    "license": Reason("Its licence is not among those allowed.", "Add the licence to --licenses."),
    "secret": Reason("It holds a key or a personal value.", "Take that value out of the code and its tests."),
    "benchmark": Reason("It contains a benchmark's test problem, so training on it would inflate scores."),
    "duplicate": Reason("The problem that its detail names has the same prompt or code."),
    "solution_in_prompt": Reason("It is held out, and a training prompt shows its solution.", _GIVEN_AWAY),
    "near_copy": Reason("It is nearly the same as a training problem or an earlier exercise.", _GIVEN_AWAY),
    "not_selected": Reason(
        "A later command took only a subset of the problems.", "Give that command no --limit and no :SUBSET."
    ),
    # The filter, and the rounds of a recipe.
    "no_sample_passed": Reason("The model never solved it.", "Raise -n, or filter with a stronger model."),
    "prompt_too_long": Reason("Its prompt does not fit in the model's context.", "Use a model with a longer one."),
    "not_repeatable": Reason("No sample that passed it passed every time.", "Draw more samples with -n."),
    "too_hard": Reason("Its pass rate is under the minimum.", "Lower --min_pass_rate."),
    "too_easy": Reason("Its pass rate is over the maximum.", "Raise --max_pass_rate."),
    "heldout_split": Reason("It is held out, so no round trains on it."),
    "mastered": Reason("The model already solves it nearly every time.", "Raise the recipe's loop.mastered."),
    "over_limit": Reason("The round had enough problems without it.", "Raise the recipe's loop.limit."),
}


def explain(reason: str, has_hint: bool = True) -> str:
    """Return the meaning and then the hint. A reason that only another release knows has neither."""
    meaning, hint = REASONS.get(reason, Reason(""))
    return f"{meaning} {hint}".strip() if has_hint else meaning

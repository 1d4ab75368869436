"""Step 3: find inputs for a draft, with the reference's answer to each.

The fuzzer is guided first by coverage, and then by mutants. Its seeds are the calls that the project's tests and the
docstring's examples made. It gets more inputs by generating values of each parameter's likely type, and by mutating
the inputs in its corpus, which an input joins if it takes a new path through the function. Inputs that the docstring
rules out are discarded, and so are those that raise an exception that it does not promise. Once the function's lines
are covered, the best inputs are run on its mutants, which are copies of it that leave out a step or have one small
change. For each mutant that survives, the fuzzer looks for an input that kills it, with clues from the mutated code.
Last, the inputs are run on the held-out mutants, which score the tests. Every input that is kept becomes a `Case`,
with the branches that it takes and the mutants that it kills, and the next step chooses the tests from those cases.

The random generator is seeded with the function's name, and budgets are counted in lines run rather than in seconds,
so a function gets the same cases on any machine.

`step.py` runs on the host. The fuzzer itself is in `inside/`, and starts at `find_cases` in `inside/main.py`.
"""

"""All that turns a sample into a verdict. `harness` runs inside the sandbox, and the rest outside it.

A `Verifier` takes the program from a sample with `replies`, and gives it to a `Judge`. The judge runs the problem's
reference once, in `baselines`, and then the program. The run's `Judgement` becomes the `Verdict` that is stored.
"""

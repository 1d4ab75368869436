"""The fuzzer. It runs in the sandbox, and so imports only by relative paths.

The search:            main, covering, killing, hunting, trials, oracle, rendering
The code under test:   subject, variants, guards
Making inputs:         examples, inputs, generator, patterns, mutating, twists, twisting, aiming
Which inputs to make:  parameters, hints, usage, docstrings, edges, clues
"""

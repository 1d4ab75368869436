"""The fuzzer. It runs in the sandbox, and so imports only by relative paths.

The search:            main, covering, killing, trials, oracle, rendering
The code under test:   subject, guards
Making inputs:         examples, inputs, generator, patterns, mutating
Which inputs to make:  parameters, hints, usage, docstrings, edges
"""

"""Runs a sample inside the project that its problem comes from.

| module | job |
|---|---|
| `placing` | puts the sample's function in the project's own module |
| `naming` | keeps the sample's own helpers and imports apart from the module's |
| `calls` | the tests' process of a problem whose tests are calls |
| `scope` | the sample's process of such a problem |
| `values` | reads and compares the values that pass between the two |
| `own_tests` | runs the project's own tests, in one process with the sample |
"""

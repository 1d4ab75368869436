"""The code that runs inside the sandbox: standard library and relative imports only.

Whatever it imports is copied at every fork, so it imports little. Start with `worker`, which talks to the host through
`pipes` and forks a process for each job in `children`. That process locks itself in with `confinement`, which applies
`privileges`, `landlock` and `seccomp`, and leaves its result in a `report`.
"""

ROOT = "_codexlab"  # the package's name in a worker, since a program may import a `codexlab` of its own
SPARE_TMP = "/codexlab-tmp"  # the temporary folder where nothing can be mounted over /tmp; `launch` makes it

"""The code that runs inside the sandbox: standard library and relative imports only.

Whatever it imports is copied at every fork, so it imports little.
"""

ROOT = "_codexlab"  # the package's name in a worker, since a program may import a `codexlab` of its own
SPARE_TMP = "/codexlab-tmp"  # the launcher makes it where /tmp cannot be covered

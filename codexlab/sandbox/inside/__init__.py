"""The code that runs inside the sandbox: standard library and relative imports only.

Whatever it imports is copied at every fork, so it imports little.
"""

SPARE_TMP = "/codexlab-tmp"  # the launcher makes it where /tmp cannot be covered

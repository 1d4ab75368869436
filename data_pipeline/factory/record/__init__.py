"""Step 1: read a project's files, run its tests in the sandbox, and record the calls that they make."""

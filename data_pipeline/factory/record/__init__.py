"""Running a project's tests in the sandbox, and recording the calls that they make."""

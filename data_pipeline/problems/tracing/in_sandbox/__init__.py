"""Runs in the sandbox, beside a project's code. It imports only the standard library and the test runner."""

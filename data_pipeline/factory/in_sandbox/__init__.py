"""Runs in the sandbox, beside a project's code. It imports nothing from codexlab."""

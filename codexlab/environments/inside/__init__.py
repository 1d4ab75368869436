"""Runs in the sandbox, and so imports only by relative paths."""

"""The `codexlab` command."""

from codexlab.cli.commands import main

__all__ = ["main"]

"""Importing this starts pytest once, since that is when it imports its plugins."""

from .suites import preload

preload()

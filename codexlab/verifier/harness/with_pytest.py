"""A worker imports this module to preload pytest, as it imports numpy, for the jobs that list it as a library."""

from .suites import preload

preload()

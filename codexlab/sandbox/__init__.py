"""The walls around generated and downloaded code. It knows nothing of tests or problems.

It covers what careless or cheating programs do: writing to or reading from the host, using the network, leaving
processes behind, and using up time, memory or disk. It does not cover attacks on the kernel. docs/sandbox.md has the
details for each isolation.
"""

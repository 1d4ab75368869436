"""Runs generated and downloaded code.

It covers what careless or cheating programs do: writing to or reading from the host, using the network, leaving
processes behind, and using up time, memory or disk. It does not cover attacks on the kernel, or a program written to
find and rewrite its own verdict in memory. docs/sandbox.md has the details for each isolation.
"""

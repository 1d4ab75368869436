"""Turns what a model wrote, as a completion or as a chat reply, into a program."""

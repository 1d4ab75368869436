"""From what a model wrote, as a completion or as a chat reply, to a program."""

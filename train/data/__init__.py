"""From a user's files to the batches of a step, in this order:

sources.py      opens `--data` as packed tokens, problems or examples
examples.py     reads the form of a user's row, with chats.py for its messages
screening.py    drops test problems and redacts secret keys
encoding.py     makes token ids
splits.py       holds some sequences out, and stores them all
order.py        says which sequences each step takes
batches.py      shares them among the processes, as padded micro-batches
loader.py       hands those to the trainer
"""

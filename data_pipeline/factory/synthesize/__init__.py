"""`problems synthesize`: a chat model, the teacher, writes exercises, and running its solutions decides which are kept.

    topics.py     what the teacher is asked about: a list of topics, or snippets of a corpus
    writing.py    the teacher lists statements, gives each a signature and examples, and solves it several times
    agreement.py  the fuzzer finds inputs, and a solution becomes the reference if enough others give its answers
    novelty.py    drops what repeats a benchmark's problem or an earlier exercise, in words or in behaviour
    stage.py      runs those steps in waves, until there are enough exercises

The teacher writes no test. Fuzzing, selecting tests and verifying are the steps that a mined function goes through.
"""

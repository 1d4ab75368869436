"""The questions that make a model list exercises: about topics, or about snippets of a corpus."""

import itertools
import random
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from codexlab.io.errors import require
from codexlab.io.text import read_limited
from codexlab.outputs.corpus_files import Corpus, count_files
from codexlab.problems.prompts import code_block
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.screen import redacted_text
from codexlab.settings.loading import PACKAGED

PACKAGED_TOPICS = PACKAGED / "problems" / "topics.txt"
_MOST_BYTES = 2**24
_ANYTHING = "..."  # the model chooses what the functions take
_QUESTION = (
    "List 8 different Python exercises {about}. {angle}Each is one precise sentence of the form "
    '"Write a function that takes {takes} and returns ...". Give no code.'
)
# Asked the same question again, a model lists the same exercises. One of these turns it another way.
_ANGLES = (
    "",
    "They are for beginners. ",
    "Each needs a loop and a condition. ",
    "Each has two steps. ",
    "Each has a condition that leaves some of the input out. ",
    "Each names a specific number or character. ",
    "Each treats two cases differently. ",
    "Make them unusual. ",
    "Each returns True or False. ",
    "Each returns a count. ",
    "Each returns a number. ",
    "Each returns a position. ",
    "Each returns a list. ",
    "Each returns a string. ",
    "Each returns a pair. ",
    "Each returns a dictionary. ",
)
# A small model takes little notice of an angle, and soon lists only what it has listed before. But it must go on with a
# statement that has been started for it. These results make sense for any collection.
_SHORT_QUESTION = "Write a short, precise Python exercise about {topic}. Give no code."
_COLLECTION = re.compile(r"(an?|two) (sorted )?(list|string|sentence|matrix|dictionar|tuple|set)")
_RESULTS = (
    "the number of",
    "the number of distinct",
    "the length of the",
    "the sum of the",
    "the sum of the first {n}",
    "the sum of the last {n}",
    "the product of the",
    "the average of the",
    "the difference between the",
    "the largest",
    "the smallest",
    "the longest",
    "the shortest",
    "the first",
    "the last",
    "the first {n}",
    "the last {n}",
    "all but the",
    "the index of the first",
    "the index of the last",
    "the indices of the",
    "True if every",
    "True if any",
    "True if no",
    "True if the",
    "True if the first",
    "True if the last",
    "True if exactly {n}",
    "True if at least {n}",
    "True if there are more",
    "'yes' if the",
    "a list of the",
    "a sorted list of the",
    "a tuple of the number of",
    "a dictionary that maps each",
    "a copy without the",
    "a copy in which every",
    "a new list with only the",
    "a new list in which each",
)
_NUMBERS = ("2", "3", "4", "two", "three")
_SHARE_STARTED = 0.6
_SHARE_WITH_TWO_TOPICS = 0.4
_SNIPPET_LINES = 12
_SNIPPET_CHARACTERS = range(200, 1000)
_SNIPPETS_A_PASS = 20_000


class Topic(NamedTuple):
    name: str
    takes: str  # what its functions take


class Question(NamedTuple):
    """`text` asks for a list. With a `reply_start`, a local model gets `short_text` and ends that one statement."""

    text: str
    short_text: str = ""
    reply_start: str = ""


def read_topics(path: Path) -> list[Topic]:
    """Read a topic from each line, or several from a line such as `takes a string: vowels; spaces`."""
    topics = []
    for line in map(str.strip, read_limited(path, _MOST_BYTES).splitlines()):
        if line.startswith("takes ") and ": " in line:
            takes, _, names = line.removeprefix("takes ").partition(": ")
            topics += [Topic(name.strip(), takes) for name in names.split(";") if name.strip()]
        elif line and not line.startswith("#"):
            topics.append(Topic(line, _ANYTHING))
    require(topics, f"{path} holds no topic. Write one on each line.")
    return topics


def topic_questions(topics: list[Topic], seed: int) -> Iterator[Question]:
    """Yield questions without end. Every topic has its turn before any has another."""
    rng = random.Random(seed)
    while True:
        for topic in rng.sample(topics, len(topics)):
            about = topic.name
            partners = [other for other in topics if other.takes == topic.takes and other != topic]
            if partners and rng.random() < _SHARE_WITH_TWO_TOPICS:
                about += f" and {rng.choice(partners).name}"
            text = _QUESTION.format(about=f"about {about}", angle=rng.choice(_ANGLES), takes=topic.takes)
            if _COLLECTION.match(topic.takes) and rng.random() < _SHARE_STARTED:
                result = rng.choice(_RESULTS).format(n=rng.choice(_NUMBERS))
                start = f"Write a function that takes {topic.takes} and returns {result} "
                yield Question(text, _SHORT_QUESTION.format(topic=topic.name), start)
            else:
                yield Question(text)


def snippet_questions(corpus: Corpus, benchmarks: Benchmarks, seed: int) -> Iterator[Question]:
    """Yield questions without end, each with some lines from one of the corpus's training files."""
    rng = random.Random(seed)
    while True:
        snippets = _sample_snippets(corpus, rng)
        contaminated = benchmarks.matches_in_texts(snippets)
        snippets = [snippet for position, snippet in enumerate(snippets) if position not in contaminated]
        require(snippets, "The corpus has no training file with a function to take a snippet from.")
        for snippet in rng.sample(snippets, len(snippets)):
            about = "that this code brings to mind, and that need only numbers, strings, lists and dictionaries"
            question = _QUESTION.format(about=about, angle=rng.choice(_ANGLES), takes=_ANYTHING)
            yield Question(f"{code_block(redacted_text(snippet))}\n\n{question}")


def _sample_snippets(corpus: Corpus, rng: random.Random) -> list[str]:
    share_of_files = _SNIPPETS_A_PASS / max(1, count_files(corpus.shards("train")))
    snippets = []
    for text in itertools.chain.from_iterable(corpus.batches("train")):
        if rng.random() < share_of_files and (choices := _openings_of_functions(text)):
            snippets.append(rng.choice(choices))
    return snippets


def _openings_of_functions(text: str) -> list[str]:
    lines = text.splitlines()
    starts = [number for number, line in enumerate(lines) if line.lstrip().startswith("def ")]
    openings = [textwrap.dedent("\n".join(lines[start : start + _SNIPPET_LINES])) for start in starts]
    return [opening for opening in openings if len(opening) in _SNIPPET_CHARACTERS]

import itertools
import random
import sysconfig
from pathlib import Path

import pyarrow.parquet as parquet
import pytest

import codexlab


@pytest.fixture(scope="session")
def rows_of():
    def read(corpus, split="train"):
        shards = sorted((corpus / split).glob("*.parquet"))
        return [row for shard in shards for row in parquet.read_table(shard).to_pylist()]

    return read


@pytest.fixture
def build(tmp_path, rows_of, read_rows):
    """Returns the kept texts and the reasons for dropping, both by path."""
    numbers = itertools.count()

    def run(*sources, **settings):
        config = codexlab.CorpusConfig(**{"heldout_fraction": 0, "workers": 1} | settings)
        run.result = codexlab.build_corpus(sources, tmp_path / f"out{next(numbers)}", config)
        run.rows, run.dropped = rows_of(run.result.out), read_rows(run.result.out / "dropped.jsonl")
        return {row["path"]: row["content"] for row in run.rows}, {row["path"]: row["reason"] for row in run.dropped}

    return run


@pytest.fixture(scope="session")
def real_files():
    """Distinct modules of the standard library."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    texts = {path.name: path.read_text("utf-8") for path in paths if 3000 < path.stat().st_size < 40_000}
    assert len(texts) > 50
    return texts


@pytest.fixture(scope="session")
def unlike():
    """A file that resembles no other number's."""
    return lambda number: "".join(f"v{random.Random(f'{number} {line}').getrandbits(32)} = 1\n" for line in range(8))

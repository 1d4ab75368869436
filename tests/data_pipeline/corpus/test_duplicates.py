import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codexlab.data_pipeline.corpus import build as building
from codexlab.data_pipeline.corpus import passes
from codexlab.data_pipeline.corpus.duplicates import join
from codexlab.tokenizer.code_tokens import tokenize

TOKEN = re.compile(rb"(?m)^[ \t]+(?=[^ \t\n])|[\w\x80-\xff]+|[^ \t\n]")


@given(
    texts=st.lists(st.text(st.sampled_from("   \t\n\naaab_1é+("), max_size=40).map(str.encode), min_size=1, max_size=4)
)
def test_tokens_are_those_of_a_plain_pattern_and_equal_ones_hash_alike(texts):
    tokens, expected = tokenize(texts), [TOKEN.findall(text) for text in texts]
    assert np.diff(tokens.bounds()).tolist() == [len(each) for each in expected]
    pairs = set(zip((token for each in expected for token in each), tokens.hashes.tolist(), strict=True))
    assert len(pairs) == len({token for token, _ in pairs}) == len({value for _, value in pairs})


@given(pairs=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=12))
def test_groups_are_connected_components(pairs):
    groups, expected = np.arange(12), list(range(12))
    for pair in pairs:
        low, high = sorted(expected[each] for each in pair)
        expected = [low if each == high else each for each in expected]
    join(groups, *np.array(pairs).T)
    assert groups.tolist() == expected


def jaccard(first, second):
    tokens = (TOKEN.findall(text.encode()) for text in (first, second))
    ours, theirs = ({tuple(each[start : start + 5]) for start in range(len(each) - 4)} for each in tokens)
    return len(ours & theirs) / len(ours | theirs)


def edited(text, share):
    chance = random.Random(0)
    return re.sub(
        r"\b[a-z]\w+", lambda word: f"n{chance.getrandbits(20)}" if chance.random() < share else word[0], text
    )


@pytest.mark.slow
def test_planted_near_duplicates_go_and_unrelated_files_stay(build, write_rows, real_files, monkeypatch):
    copies = {f"near {name}": edited(text, 0.015) for name, text in real_files.items()}
    near = {name: text for name, text in copies.items() if 0.9 <= jaccard(text, real_files[name[5:]]) < 1}
    far = {f"far {name}": edited(text, 0.4) for name, text in real_files.items()}
    source = write_rows(
        "a.jsonl", [{"path": name, "content": text} for name, text in (real_files | near | far).items()]
    )
    _, dropped = build(source, shard_mb=0.5)
    removed = {name for name, reason in dropped.items() if reason == "near_duplicate"}
    assert len(near) > 40 and len(removed & set(near)) >= 0.95 * len(near) and not removed - set(near)
    monkeypatch.setattr(passes, "FILES_PER_BAND_TASK", 50)
    assert build(source)[1] == dropped
    assert "near_duplicate" not in build(source, near_duplicate_jaccard=None)[1].values()


def test_a_shared_licence_header_does_not_make_files_alike(build, write_rows, real_files):
    header = "".join(f"# {line}\n" for line in real_files["bisect.py"].splitlines())
    assert not build(write_rows("a.jsonl", [{"content": f"{header}\nimport m{n}\nm{n}.run()\n"} for n in range(20)]))[1]


@pytest.mark.parametrize(("repos", "unit"), [(100, "repository"), (5, "file")])
def test_the_split(build, write_rows, rows_of, unlike, repos, unit):
    rows = [{"content": unlike(number), "repo": f"r{number % repos}"} for number in range(400)]
    forks = [{"content": row["content"] + "z\n", "repo": f"fork of {row['repo']}"} for row in rows]

    def heldout(name, rows, **settings):
        build(write_rows(name, rows), heldout_fraction=0.2, **settings)
        return rows_of(build.result.out, "heldout")

    first = heldout("a.jsonl", rows + forks)
    assert build.result.counts["heldout_by"] == unit and 55 < len(first) < 105
    assert not {row["content"][:40] for row in first} & {row["content"][:40] for row in build.rows}
    assert {row["repo"] for row in first}.isdisjoint(row["repo"] for row in build.rows) == (unit == "repository")
    again = heldout("b.jsonl", rows[::-1] * 2, shard_mb=0.01)
    assert {row["content"] for row in again} == {row["content"] for row in first}


def test_the_funnel_adds_up(cli, write_rows, unlike, tmp_path):
    texts = [unlike(0), unlike(0), unlike(0) + "z\n", "é---\n", unlike(1)]
    source = write_rows("a.jsonl", [{"text": text} for text in texts])
    status, table, _ = cli("corpus", "build", source, "--heldout_fraction", 0, "--out", tmp_path / "out")
    counts = building.build_corpus(source, tmp_path / "out", building.CorpusConfig(heldout_fraction=0)).counts
    assert status == 0 and re.search(r"dropped: near duplicate +1 ", table)
    assert (counts["files_read"], counts["bytes_read"]) == (5, len("".join(texts).encode()))
    size = len(unlike(0))
    assert counts["dropped_bytes"] == {"low_alphanumeric": 6, "exact_duplicate": size, "near_duplicate": size + 2}

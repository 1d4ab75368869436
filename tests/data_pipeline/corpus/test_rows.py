import json

import pyarrow
import pyarrow.parquet as parquet
import pytest

import codexlab
from codexlab.data_pipeline.sources.rows import row_document


@pytest.mark.parametrize(
    ("columns", "is_python"),
    [
        ({"path": "src/Shelf.java"}, False),
        ({"path": "web/shelf.js", "lang": "en"}, False),
        ({"path": "a.b/SHELF.PY"}, True),
        ({"path": "bin/shelf"}, True),
        ({"path": "shelf.cgi", "language": "Python"}, True),
        ({"metadata": {"file_path": "shards/0.jsonl.gz"}}, True),
        ({"metadata": {"language": "C++", "path": "a.py"}}, False),
        ({"meta": json.dumps({"language": [{"name": "C"}], "path": "a.py"})}, True),
        ({}, True),
    ],
)
def test_without_a_language_the_path_decides(columns, is_python):
    assert row_document({"content": "x = 1\n"} | columns, "rows.jsonl:1").unusable == (
        None if is_python else "not_python"
    )


def test_nested_metadata_gives_the_repository_and_the_licence(tmp_path):
    rows = [
        {"text": f"def {name}():\n    return 1\n", "metadata": {"repo_name": name, "path": "a.py", "license": license}}
        for name, license in {"free": "mit", "bound": "gpl-3.0"}.items()
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    config = codexlab.CorpusConfig(licenses=("MIT",), heldout_fraction=0)
    out = codexlab.build_corpus(tmp_path / "rows.parquet", tmp_path / "out", config).out
    assert parquet.read_table(out / "train", columns=["repo", "path"]).to_pylist() == [{"repo": "free", "path": "a.py"}]


def test_the_stack_v2_is_explained(tmp_path):
    rows = [{"blob_id": "0" * 40, "path": "/a.py", "repo_name": "a/b", "language": "Python"}]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    with pytest.raises(codexlab.CodexlabError, match=r"The Stack v2's rows hold no text.*Software Heritage"):
        codexlab.build_corpus(tmp_path / "rows.parquet", tmp_path / "out")

import pytest

from codexlab.io.spreadsheets import read_csv, read_csv_texts


@pytest.mark.parametrize("delimiter", [";", "|", "\t"])
def test_a_stated_delimiter_holds_whatever_else_the_header_has(tmp_path, delimiter):
    (tmp_path / "runs.csv").write_text("sep=;\r\nsize, in M;loss\r\n1,5;2\r\n".replace(";", delimiter))
    rows = [row for _, row in read_csv(tmp_path / "runs.csv", ["loss"])]
    assert rows == [{"size,_in_m": "1,5", "loss": "2"}]


def test_a_single_column_of_texts_keeps_its_indentation(tmp_path):
    (tmp_path / "texts.csv").write_text("text\n    return 1\n")
    assert [row for _, row in read_csv_texts(tmp_path / "texts.csv")] == [{"text": "    return 1"}]

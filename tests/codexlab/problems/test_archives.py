"""A dataset carries the archives of its problems' projects from stage to stage."""

import dataclasses
import shutil
from pathlib import Path

import pytest

import codexlab
from codexlab import CodexlabError, ExportConfig, load_problems
from codexlab.outputs.folder import Output
from codexlab.outputs.hub import Upload
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.candidate import Dropped
from codexlab.problems.dataset import DATASET_FILES, Provenance, write_dataset
from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problem_set

ALONE = Problem("one", 'def one():\n    """One."""\n', "    return 1\n", "assert one() == 1\n", "one")


@pytest.fixture
def in_project(tmp_path):
    def make(project, **columns):
        archive = tmp_path / f"{project}.tar.gz"
        archive.write_text(f"the source of {project}")
        columns |= {"origin": "traced", "environment": project, "path": "one.py", "archive": str(archive)}
        return dataclasses.replace(ALONE, task_id=f"{project}.one", source=project, **columns)

    return make


def write(folder, candidates):
    inputs = {"problems": repr([candidate.task_id for candidate in candidates])}
    with Output(folder, "problems import", DATASET_FILES, None, inputs, overwrite=True) as output:
        return output.reused or output.finish(write_dataset(folder, candidates, Provenance("problems import")))


@pytest.mark.parametrize("way", ["", ":heldout", "/problems.jsonl", "/splits/heldout.parquet"])
def test_a_moved_dataset_finds_its_own_archives(way, tmp_path, in_project, capsys, monkeypatch):
    write(tmp_path / "first", [in_project("shop", split="heldout", test="", project_tests=("test_a.py::test_one",))])
    fingerprint = load_problem_set(tmp_path / "first").fingerprint()
    shutil.move(tmp_path / "first", tmp_path / "moved")
    monkeypatch.chdir(tmp_path)

    loaded = load_problem_set(f"moved{way}")
    (problem,) = loaded.problems
    assert problem.archive == str(tmp_path / "moved/environments/shop.tar.gz")
    assert Path(problem.archive).read_text() == "the source of shop"
    assert problem.project_tests == ("test_a.py::test_one",)
    assert loaded.fingerprint() == fingerprint
    assert "are not run" not in capsys.readouterr().err


def test_a_folder_holds_only_the_archives_of_its_kept_problems(tmp_path, in_project, snapshot):
    out = tmp_path / "out"
    write(out, [in_project("shop"), in_project("bank", test="", project_tests=("test_a.py",)), ALONE])
    assert {"environments/bank.tar.gz", "environments/shop.tar.gz"} < read_manifest(out)["contents"].keys()
    assert not [name for name, content in snapshot(out).items() if str(tmp_path).encode() in content]
    card = (out / "README.md").read_text()
    assert "2 of the problems run inside" in card and "1 of those" in card and "holds the projects' source" in card

    write(out, [in_project("shop"), Dropped("bank.one", "duplicate")])
    assert [path.name for path in (out / "environments").iterdir()] == ["shop.tar.gz"]
    write(out, [ALONE])
    assert not (out / "environments").exists() and "environments" not in read_manifest(out)["files"]


def test_a_lost_archive_hinders_no_loading_and_is_repaired(tmp_path, in_project):
    out = tmp_path / "out"
    write(out, [in_project("shop")])
    (out / "environments/shop.tar.gz").unlink()
    assert load_problems(out)[0].environment == "shop"
    assert not write(out, [in_project("shop")]).reused
    assert (out / "environments/shop.tar.gz").read_text() == "the source of shop"


def test_a_damaged_archive_is_not_passed_on(tmp_path, in_project):
    write(tmp_path / "first", [in_project("shop")])
    (tmp_path / "first/environments/shop.tar.gz").write_text("cut")
    with pytest.raises(CodexlabError, match=r"damaged: environments/shop\.tar\.gz"):
        write(tmp_path / "second", load_problems(tmp_path / "first"))


def test_the_source_is_exported_and_uploaded_only_when_asked(tmp_path, in_project, monkeypatch, capsys, snapshot):
    uploaded = []
    monkeypatch.setattr(Upload, "push", lambda self, folder, files, replaces: uploaded.append(files))
    problem = in_project("shop", test="", project_tests=("test_a.py::test_one",))
    write(tmp_path / "problems", [problem])

    def export(**settings):
        config = ExportConfig(to="rl", allow_one_process=True, **settings)
        out = codexlab.export_problems(tmp_path / "problems", tmp_path / "rl", config, overwrite=True).out
        sent = {str(path.relative_to(out)) for pattern in uploaded.pop() for path in out.glob(pattern)}
        assert sent == snapshot(out).keys() - {"manifest.json"}
        return sent

    assert "environments/shop.tar.gz" in export(with_source=True)
    (exported,) = load_problems(tmp_path / "rl")
    assert exported.project_tests == problem.project_tests
    assert exported.archive == str(tmp_path / "rl/environments/shop.tar.gz")
    assert "is not in this export" not in capsys.readouterr().err
    assert export() == {"README.md", "splits/train.parquet"}
    assert "source is not in this export" in capsys.readouterr().err

    with pytest.raises(CodexlabError, match=r"Every problem is left out: \{'one_process': 1\}"):
        codexlab.export_problems(tmp_path / "problems", tmp_path / "guarded", ExportConfig(to="rl"))
    (tmp_path / "problems/environments/shop.tar.gz").unlink()
    with pytest.raises(CodexlabError, match="The source of shop is missing"):
        export(with_source=True)


@pytest.mark.slow
def test_an_environment_that_cannot_be_built_stops_a_stage_before_it_samples(tmp_path, in_project, model_folder):
    problems = tmp_path / "problems"
    write(problems, [in_project("shop")])
    (problems / "environments/shop.tar.gz").unlink()
    with pytest.raises(CodexlabError, match="archive is missing"):
        codexlab.evaluate(model_folder, tmp_path / "evaluated", problems=problems)
    with pytest.raises(CodexlabError, match="archive is missing"):
        codexlab.filter_problems(problems, tmp_path / "filtered", model=model_folder)
    assert not list(tmp_path.rglob("*samples*"))

import contextlib
import dataclasses
import json
import os
import sys

import pytest

from codexlab import CodexlabError, Limits
from codexlab.io.files import atomic
from codexlab.outputs.contents import require_intact
from codexlab.outputs.folder import Output


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: int = 1


@dataclasses.dataclass(frozen=True)
class LaterSettings(Settings):
    added: int = 5
    limits: Limits = Limits(cpu_seconds=9)
    optional: Limits | None = None


def stage(out, config=None, inputs=None, overwrite=False, name="demo", crash=False, refuse=False):
    with Output(out, name, ["result", "parts/*.txt"], config, inputs or {}, overwrite) as output:
        if output.reused:
            return output.reused
        if refuse:
            raise CodexlabError("a bad input")
        resumed = (out / "result").exists()
        (out / "result").write_text(repr([config, inputs]))
        if crash:
            raise RuntimeError
        with atomic(out / "parts") as partial:
            partial.mkdir()
            (partial / f"{getattr(config, 'rate', 0)}.txt").write_text("part")
        return output.finish({"resumed": resumed})


def test_the_same_command_does_nothing_and_an_interrupted_one_resumes(tmp_path):
    with pytest.raises(RuntimeError):
        stage(tmp_path, crash=True)
    assert not (tmp_path / "manifest.json").exists()
    assert stage(tmp_path).counts == {"resumed": True}
    assert stage(tmp_path).reused
    (tmp_path / "result").unlink()
    assert not stage(tmp_path).reused


def test_two_commands_cannot_share_a_folder(tmp_path):
    with Output(tmp_path, "demo", [], None, {}, False), pytest.raises(CodexlabError, match="Another codexlab"):
        stage(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 99, "stage": "demo"}')
    with pytest.raises(CodexlabError, match="newer codexlab"):
        stage(tmp_path)


def test_a_change_is_never_answered_from_stale_output(tmp_path, snapshot):
    stage(tmp_path, Settings(1), {"data": "a"})
    for name in ("notes.txt", "parts/mine.md"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(CodexlabError, match="rate was 1, now 2"):
        stage(tmp_path, Settings(2), {"data": "a"})
    with pytest.raises(CodexlabError, match="the input 'data' changed"):
        stage(tmp_path, Settings(1), {"data": "b"})
    assert stage(tmp_path, Settings(2), {"data": "b"}, overwrite=True).counts == {"resumed": False}
    assert snapshot(tmp_path).keys() == {"manifest.json", "notes.txt", "parts/2.txt", "parts/mine.md", "result"}


@pytest.mark.parametrize("crash", [False, True])
def test_a_setting_that_is_not_stored_is_no_change_unless_it_is_set(tmp_path, crash):
    with contextlib.suppress(RuntimeError):
        stage(tmp_path, Settings(), crash=crash)
    for changed, message in [
        (LaterSettings(added=6), "added was 5, now 6"),
        (LaterSettings(limits=Limits()), r"limits\.cpu_seconds was 9, now 3"),
        (LaterSettings(optional=Limits()), "optional was null"),
    ]:
        with pytest.raises(CodexlabError, match=message):
            stage(tmp_path, changed)
    result = stage(tmp_path, LaterSettings())
    assert result.counts == {"resumed": True} if crash else result.reused


def test_a_key_that_a_stored_section_lacks_has_the_default_of_its_place(tmp_path):
    config = LaterSettings(optional=Limits())
    stage(tmp_path, config)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["config"]["limits"]["cpu_seconds"], manifest["config"]["optional"]["cpu_seconds"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert stage(tmp_path, config).reused


@pytest.mark.parametrize("name", ["result", "parts/a.py", "result.partial", "manifest.json", ".started.json"])
def test_what_the_stage_did_not_write_is_never_replaced(tmp_path, snapshot, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(CodexlabError, match=f"already holds {name.partition('/')[0]}"):
        stage(tmp_path, overwrite=True)
    assert snapshot(tmp_path) == {name: b'{"mine": 1}'}


def test_nor_is_a_later_file_of_the_users_an_input_or_another_stages_folder(tmp_path):
    stage(tmp_path, Settings(1))
    (tmp_path / "parts/2.txt").write_text("mine")
    assert stage(tmp_path, Settings(1)).reused
    with pytest.raises(CodexlabError, match=r"already holds parts/2\.txt"):
        stage(tmp_path, Settings(2), overwrite=True)
    with pytest.raises(CodexlabError, match="would replace the input"):
        Output(tmp_path, "demo", ["parts/*.txt"], None, {}, True, [tmp_path / "parts" / "1.txt"])
    with pytest.raises(CodexlabError, match="holds the output of `demo`"):
        stage(tmp_path, name="other", overwrite=True)


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_replacement_that_fails_before_it_writes_leaves_all_as_it_was(tmp_path, snapshot, is_finished):
    with contextlib.suppress(RuntimeError):
        stage(tmp_path, Settings(1), crash=not is_finished)
    before = snapshot(tmp_path)
    with pytest.raises(CodexlabError, match="a bad input"):
        stage(tmp_path, Settings(2), overwrite=True, refuse=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("renames", range(1, 9))
def test_a_kill_at_any_point_of_a_replacement_leaves_the_old_result_or_the_new(tmp_path, renames):
    stage(tmp_path, Settings(1))
    if (child := os.fork()) == 0:
        left = iter(range(renames, 0, -1))
        sys.addaudithook(lambda event, _: os._exit(0) if event == "os.rename" and next(left) == 1 else None)
        try:
            stage(tmp_path, Settings(2), overwrite=True)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    if "rate=2" in "".join(path.read_text() for path in tmp_path.glob("result")):
        stage(tmp_path, Settings(2))
        rate = 2
    else:
        assert stage(tmp_path, Settings(1)).reused
        rate = 1
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")} == {
        "manifest.json",
        "result",
        "parts",
        f"parts/{rate}.txt",
    }


def test_a_repair_keeps_a_copy_of_what_may_be_an_edit(tmp_path):
    stage(tmp_path)
    written = (tmp_path / "result").read_text()
    (tmp_path / "result").write_text(written.upper())
    with pytest.raises(CodexlabError, match="result has changed since it was written"):
        require_intact(tmp_path / "result")
    require_intact(tmp_path / "parts")
    assert not stage(tmp_path).reused and (tmp_path / "result").read_text() == written
    assert [path.read_text() for path in tmp_path.glob(".changed/*/result")] == [written.upper()]
    (tmp_path / "result").write_text("mine")
    stage(tmp_path, inputs={"data": "other"}, overwrite=True)
    assert {path.read_text() for path in tmp_path.glob(".changed/*/result")} == {written.upper(), "mine"}


def test_a_cut_manifest_is_named_and_repaired_as_far_as_it_tells_how_the_folder_was_made(tmp_path):
    stage(tmp_path, Settings())
    whole = (tmp_path / "manifest.json").read_text()
    (tmp_path / "manifest.json").write_text(whole[:-30])
    with pytest.raises(CodexlabError, match=r"manifest\.json is damaged"):
        require_intact(tmp_path / "result")
    assert not stage(tmp_path, Settings()).reused
    (tmp_path / "manifest.json").write_text(whole[:60])
    with pytest.raises(CodexlabError, match=r"damaged record.*--overwrite"):
        stage(tmp_path, Settings())
    assert stage(tmp_path, Settings(), overwrite=True).counts == {"resumed": False}

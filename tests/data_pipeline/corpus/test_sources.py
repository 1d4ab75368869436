import gzip
import hashlib
import io
import json
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet as parquet
import pytest

import codexlab
from codexlab.io import archives
from codexlab.settings.loading import PACKAGED

KEEP_ALL = codexlab.CorpusConfig(heldout_fraction=0)
SHORT = "x = 1\n" * 20
MIT = "Permission is hereby granted, free of charge, to any person obtaining a copy\nof this software"


def test_files_as_people_save_them(tmp_path, read_rows, rows_of):
    source, text = tmp_path / "project", "name = 'é'\nif name:\n    a = a+1\n"
    files = {
        "a_clean.py": text.encode(),
        "bom.py": text.encode("utf-8-sig"),
        "crlf.py": text.replace("\n", "\r\n").encode(),
        "utf16.py": text.encode("utf-16"),
        "cookie.py": "# coding: latin-1\nother = 'é'\n".encode("latin-1"),
        "other_sum.py": text.replace("a+1", "a-2").encode(),
        "other_indent.py": text.replace("    ", "  ").encode(),
        "latin.py": text.encode("latin-1"),
        "empty.py": b"",
        "binary.py": b"\x80\0\1",
        "notes.txt": b"not Python",
        ".hidden/skipped.py": b"a = 1",
        "env/pyvenv.cfg": b"",
        "env/skipped.py": b"b = 1",
    }
    for name, content in files.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(content)
    (source / "dangling.py").symlink_to("nowhere")
    out = codexlab.build_corpus(source, tmp_path / "out", KEEP_ALL).out
    kept = {row["path"]: row["content"] for row in rows_of(out)}
    assert set(kept) == {"a_clean.py", "cookie.py", "other_sum.py", "other_indent.py"}
    assert kept["cookie.py"].endswith("'é'\n")
    assert {row["path"]: row["reason"] for row in read_rows(out / "dropped.jsonl")} == {
        **dict.fromkeys(["bom.py", "crlf.py", "utf16.py"], "exact_duplicate"),
        "latin.py": "undecodable",
        "empty.py": "empty",
        "binary.py": "binary",
        "dangling.py": "unreadable",
    }
    assert codexlab.build_corpus(source, out, KEEP_ALL).reused
    (source / "other_sum.py").write_text("changed = 1\n")
    with pytest.raises(codexlab.CodexlabError, match="the input 'sources' changed"):
        codexlab.build_corpus(source, out, KEEP_ALL)


def test_a_folder_of_projects_is_many_repositories(build, tmp_path, unlike):
    names = ["owner/a/src/x.py", "owner/a/vendor/y.py", "owner/b/x.py", "plain/deep/x.py", "top.py"]
    for number, name in enumerate([*names, "owner/a/setup.cfg", "owner/a/vendor/setup.cfg", "owner/b/.git/HEAD"]):
        (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / name).write_text(unlike(number))
    build(tmp_path / "all")
    repos = {row["path"]: row["repo"] for row in build.rows}
    assert [repos[name] for name in names] == ["all/owner/a", "all/owner/a", "all/owner/b", "all/plain", "all"]


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def write_table(path, rows):
    table, lines = pyarrow.Table.from_pylist(rows), "".join(json.dumps(row) + "\n" for row in rows).encode()
    if path.suffix == ".parquet":
        parquet.write_table(table, path, row_group_size=3)
    elif path.suffix in (".arrow", ".feather"):
        with (pyarrow.ipc.new_stream if path.suffix == ".arrow" else pyarrow.ipc.new_file)(path, table.schema) as file:
            file.write(table)
    else:
        frames = zstd(lines[:9]) + zstd(lines[9:])
        forms = {".gz": gzip.compress(lines), ".zst": frames, ".json": json.dumps(rows, indent=1).encode()}
        path.write_bytes(forms.get(path.suffix, lines))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("form", ["jsonl", "json", "json.gz", "jsonl.zst", "parquet", "arrow", "feather"])
def test_every_table_gives_the_same_files_however_it_is_cut(build, tmp_path, unlike, form):
    source = write_table(tmp_path / f"data.{form}", [{"text": unlike(number)} for number in range(20)])
    for shard_mb in (16, 1e-4, 5e-4):
        kept, dropped = build(source, shard_mb=shard_mb)
        assert [*kept.items()] == [
            (f"data.{form}:{number + 1}", unlike(number)) for number in range(20)
        ] and not dropped


@pytest.mark.parametrize("form", ["folder", "hub"])
@pytest.mark.parametrize(
    "row",
    [
        {"content": SHORT, "repo_name": "r", "path": "p.py", "license": "mit"},
        {"code": SHORT, "repo_name": "r", "path": "p.py", "language": "Python", "license": "mit"},
        {
            "content": f"<reponame>r<gh_stars>1\n{SHORT}",
            "max_stars_repo_name": "r",
            "max_stars_repo_path": "p.py",
            "max_stars_repo_licenses": ["MIT"],
        },
    ],
)
def test_dataset_columns_are_recognised(build, tmp_path, monkeypatch, row, form):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    for name in ("train-0.parquet", "train-1.parquet"):
        write_table(tmp_path / "data" / name, [row])
    _, dropped = build(f"{'hf:' if form == 'hub' else ''}{tmp_path}/data", licenses=("MIT",))
    assert build.rows == [{"content": SHORT, "repo": "r", "path": "p.py"}] and dropped == {"p.py": "exact_duplicate"}


def test_what_cannot_be_read_is_counted_and_the_run_goes_on(build, tmp_path, unlike, capsys):
    lines = [json.dumps({"content": unlike(0)}), "{broken", '{"body": 1}', '{"code": "int x;", "language": "C"}']
    lines += [json.dumps({"content": "a" * 99_999}), "", json.dumps({"content": unlike(1)})]
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    for name in ("b.jsonl.gz", "c.jsonl.zst", "d.parquet"):
        path = write_table(tmp_path / "data" / name, [{"content": unlike(name)}])
        path.write_bytes(path.read_bytes()[:-20])
    kept, dropped = build(tmp_path / "data", (tmp_path / "missing").as_uri(), max_bytes=1000)
    assert [*kept] == ["a.jsonl:1", "a.jsonl:7"]
    assert [*dropped.values()] == ["unreadable", "unreadable", "not_python", "too_large", *["unreadable"] * 4]
    assert "6 files or sources could not be read (a.jsonl:2: not JSON" in capsys.readouterr().err


def test_a_table_without_text_says_so(build, write_rows):
    with pytest.raises(codexlab.CodexlabError, match=r"No file is left.*none of content, code, text .* \(body\)"):
        build(write_rows("a.jsonl", [{"body": SHORT}]))


def write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in files.items():
                archive.writestr(name, text)
            link = zipfile.ZipInfo("link.py")
            link.external_attr = 0o120777 << 16
            archive.writestr(link, "canary.py")
        return path
    with tarfile.open(path, f"w:{path.suffix[1:] if path.suffix in ('.gz', '.bz2') else ''}") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
        link = tarfile.TarInfo("link.py")
        link.type, link.linkname = tarfile.SYMTYPE, str(path.parent / "canary.py")
        archive.addfile(link)
    if path.suffix == ".zst":
        path.write_bytes(zstd(path.read_bytes()))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("form", ["zip", "tar", "tar.gz", "tar.bz2", "tar.zst"])
def test_an_archives_paths_and_sizes_are_not_trusted(build, tmp_path, unlike, form):
    (tmp_path / "canary.py").write_text(SHORT)
    files = {
        "./p/a.py": unlike(0),
        "../../canary.py": unlike(1),
        f"{tmp_path}/b.py": unlike(2),
        "p/big.py": "0" * 10**6,
    }
    files |= {"__MACOSX/p/._a.py": "\0", "p/empty.py": "", "p/LICENSE": MIT}
    source = write_archive(tmp_path / f"project.{form}", files)
    kept, dropped = build(source, max_bytes=1000)
    assert kept == {"p/a.py": unlike(0), "canary.py": unlike(1), f"{str(tmp_path)[1:]}/b.py": unlike(2)}
    assert dropped == {"p/big.py": "too_large", "p/empty.py": "empty"} and build.rows[0]["repo"] == "project"
    assert (tmp_path / "canary.py").read_text() == SHORT and not (tmp_path / "b.py").exists()
    assert [*build(source, licenses=("MIT",))[0]] == ["p/a.py"]


@pytest.mark.parametrize("fault", ["cut in a file", "cut between files", "damaged header", "bomb", "huge header"])
def test_a_damaged_archive_keeps_what_it_gave_and_is_counted(build, tmp_path, unlike, monkeypatch, fault):
    second = {"bomb": {"zeros": "\0" * 10**7}, "huge header": {"n" * 2**21: ""}}.get(fault, {"b.py": unlike(1)})
    data = write_archive(tmp_path / "a.tar", {"a.py": unlike(0), **second}).read_bytes()
    faulty = {
        "cut in a file": data[:1560],
        "cut between files": data[:1024],
        "damaged header": data.replace(b"b.py", b"c.py"),
    }
    (tmp_path / "a.tgz").write_bytes(gzip.compress(faulty.get(fault, data)))
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 2**22)
    kept, dropped = build(tmp_path / "a.tgz")
    assert ([*kept], [*dropped.values()]) == (["a.py"], ["unreadable"])


def test_a_git_repository_by_url_and_ref(build, tmp_path, unlike):
    repo = tmp_path / "project.git"
    repo.mkdir()

    def commit(files):
        for name, text in files.items():
            (repo / name).write_text(text)
        git = ["git", "-C", repo, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for command in ("init -q", "add .", "commit -qm next", f"tag {len(files)}-files"):
            subprocess.run([*git, *command.split()], check=True)

    (repo / "link.py").symlink_to("a b.py")
    commit({"a b.py": unlike(0), ".gitattributes": "*.py export-ignore", "LICENSE": MIT + " " * 99_999})
    assert build(repo.as_uri(), licenses=("MIT",)) == ({"a b.py": unlike(0)}, {})
    assert build.rows[0]["repo"] == repo.as_uri().removesuffix(".git")
    out = build.result.out
    commit({"a b.py": unlike(1)})
    assert build(f"git+{repo.as_uri()}#3-files")[0] == {"a b.py": unlike(0)}
    with pytest.raises(codexlab.CodexlabError, match="the input 'sources' changed"):
        codexlab.build_corpus(repo.as_uri(), out, codexlab.CorpusConfig(heldout_fraction=0, licenses=("MIT",)))


@pytest.fixture
def index(tmp_path, unlike, serve_index, monkeypatch):
    """A package index on loopback, named only in pip's configuration file."""
    root = tmp_path / "index"
    for name, version in [("demo", 1), ("demo", 2), ("tampered", 1)]:
        (root / name).mkdir(parents=True, exist_ok=True)
        files = {f"{name}-{version}/setup.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n" + unlike([name, version])}
        archive = write_archive(root / name / f"{name}-{version}.tar.gz", files)
        checksum = hashlib.sha256(archive.read_bytes() if name == "demo" else b"").hexdigest()
        with (root / name / "index.html").open("a") as page:
            page.write(f'<a href="{archive.name}#sha256={checksum}">{archive.name}</a>')
    url = serve_index(root)
    (tmp_path / "pip.conf").write_text(f"[download]\nindex-url = {url}\nextra-index-url = {url}/none\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return url


def test_releases_come_from_the_configured_index_and_are_not_run(build, index, tmp_path):
    assert [*build("pypi:Demo")[0]] == ["demo-2/setup.py"] and build.rows[0]["repo"] == "pypi:demo"
    (tmp_path / "list.txt").write_text(
        "# projects\npypi:demo==1  # old\n\npypi:absent\npypi:tampered==1\n", "utf-8-sig"
    )
    kept, dropped = build(tmp_path / "list.txt")
    assert [*kept] == ["demo-1/setup.py"] and dropped == dict.fromkeys(
        ["pypi:absent", "pypi:tampered==1"], "unreadable"
    )
    assert "hash" in build.dropped[1]["detail"].lower() and not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, 404, 503])
@pytest.mark.parametrize("form", ["//me:s3cret@{}", "//me:s3cret/pa55@{}", "//{}?token=s3cret"])
def test_a_url_leaves_no_secret_behind(cli, index, serve_index, snapshot, tmp_path, form, fault):
    serve_index.fault = lambda method, path: fault
    archive, repository = ("http:" + form.format(index[7:] + path) for path in ("/demo/demo-1.tar.gz", "/absent.git"))
    out = tmp_path / "out"
    ended = cli("corpus", "build", archive, repository, Path(json.__file__).parent, "--out", out, "--json")
    assert json.loads(ended[1])["dropped"]["unreadable"] == (2 if fault else 1)
    assert not re.search("s3cret|pa55", f"{ended} {snapshot(out)}")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["pypi:demo", "pypi:demo==2", "{}/demo/demo-2.tar.gz"])
@pytest.mark.parametrize("failing", ["everything", "the download"])
def test_a_transient_failure_is_retried_and_never_kept(index, serve_index, snapshot, tmp_path, source, failing):
    def run(name, failures, **settings):
        left = iter([503] * failures)
        is_download = lambda method, path: method == "GET" and path.endswith(".gz")  # noqa: E731
        serve_index.fault = lambda *asked: (failing == "everything" or is_download(*asked)) and next(left, None)
        config = codexlab.CorpusConfig(workers=1, **settings)
        sources = [Path(json.__file__).parent, source.format(index)]
        return codexlab.build_corpus(sources, tmp_path / name, config, overwrite=bool(settings))

    whole = run("blip", failures=2)
    assert "unreadable" not in whole.counts["dropped"]
    assert run("outage", failures=99).counts["dropped"]["unreadable"] == 1
    assert run("outage", failures=0).counts == whole.counts and run("outage", failures=0).reused
    before = snapshot(whole.out / "train")
    assert snapshot(tmp_path / "outage/train") == before and not (tmp_path / "outage/.shards").exists()
    with pytest.raises(codexlab.CodexlabError, match=r"left as it was.*503"):
        run("blip", failures=99, max_bytes=10**5)
    assert snapshot(whole.out / "train") == before and run("blip", failures=0).reused


def test_a_project_that_is_its_own_output_folder_keeps_its_files(tmp_path, unlike, snapshot):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/trainer.py").write_text(unlike(0))
    before = snapshot(tmp_path)
    with pytest.raises(codexlab.CodexlabError, match="already holds train"):
        codexlab.build_corpus(tmp_path, tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before
    (tmp_path / "data").mkdir()
    write_table(tmp_path / "data/rows.jsonl", [{"content": unlike(1)}])
    assert [codexlab.build_corpus(tmp_path / "data", tmp_path / "data").reused for _ in range(2)] == [False, True]


def test_the_packaged_projects_are_all_pinned():
    lines = [line for line in (PACKAGED / "corpus/pypi.txt").read_text().splitlines() if not line.startswith("#")]
    assert len(set(lines)) == len(lines) > 30 and all(line.startswith("pypi:") and "==" in line for line in lines)

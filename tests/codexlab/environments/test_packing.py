"""What a project's archive holds, and what it leaves out."""

import os
import shutil
import sqlite3
import subprocess
import tarfile

import pytest

from codexlab import CodexlabError
from codexlab.data_pipeline.factory.record.privacy import RecordingScreen
from codexlab.environments import contents
from codexlab.environments.archive import Description
from codexlab.environments.packing import pack
from codexlab.problems.problem import ENVIRONMENT_NAME

KEY = "ghp_" + "a1B2c3D4e5" * 4
KEPT = [
    *("LICENSE", "conftest.py", ".pytest.ini", "shop/__init__.py", "shop/secrets.py", "shop/build/__init__.py"),
    *("shop/templates/site/a.html", "shop/data/rates.csv", "data/named.csv", "tests/in.csv", "tests/data/.hidden"),
]
LEFT_OUT = [
    *(".hg/store", ".idea/a.xml", "env/pyvenv.cfg", "env/a.py", "runs/a/.started.json", "shop/__pycache__/a.pyc"),
    *("build/lib/shop/a.py", "dist/a.txt", "docs/_build/a.html", "shop.egg-info/PKG-INFO", "node_modules/a.js"),
    *(".netrc", "tests/.pypirc", "deploy/id_rsa", "shop/tls.key", "credentials.json", "secrets/db", ".bash_history"),
    *("explore.ipynb", "app.log", "shop/db.sqlite3", "data/customers.csv", "backup.tar.gz"),
]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def pack_into(source, folder, **settings):
    screen = RecordingScreen(source, runs_tests=True)
    return pack(source, Description(project="shop 1.0+b/c", **settings), screen.redacted_file, folder)


def packed(source, folder):
    with tarfile.open(folder / f"{pack_into(source, folder)}.tar.gz") as archive:
        members = [member for member in archive if member.name.startswith("project/")]
        return {member.name.split("/", 2)[2]: archive.extractfile(member).read() for member in members}


def test_code_tests_and_package_data_are_kept_and_junk_and_credentials_are_not(tmp_path):
    project = write(tmp_path / "shop", dict.fromkeys(KEPT + LEFT_OUT, "x") | {"conftest.py": "open('data/named.csv')"})
    write(project, {"shop/huge.txt": b"x" * (contents.LARGEST_FILE + 1), "shop/a.pem": "-----BEGIN PRIVATE KEY-----"})
    write(tmp_path, {"outside/a.py": "private"})
    sqlite3.connect(project / "shop" / "store").executescript("create table users (name)")
    links = {"out.py": "../outside/a.py", "out": "../outside", "login": ".netrc", "loop": ".", "COPYING": "LICENSE"}
    for link, target in links.items():
        (project / link).symlink_to(target)
    os.mkfifo(project / "pipe")
    assert sorted(packed(project, tmp_path)) == sorted([*KEPT, "COPYING"])


def test_secrets_are_removed_from_every_kind_of_file(tmp_path):
    files = {
        "settings.py": f"# coding: latin-1\r\nKEY = '{KEY}'  # é\r\nDB_PASSWORD = 'winter-2024'\r\n".encode("latin-1"),
        "notes.txt": "Log in with winter-2024, or ask carol.baker@acme.io",
        "windows.txt": KEY.encode("utf-16"),
        ".env": "PORT=80\nAPI_SECRET=open sesame\n",
        "config.yaml": "password: hunter!two\nmax_token: 4000\nsecret: ${SECRET}\ntoken: from-tests\n",
        "config.json": '{"db_password": "hunter!two", "token": 12345, "secret": null}',
        "test_config.py": "TOKEN = 'from-tests'\r\n",
        "shop.bin": b"\0" + KEY.encode(),
        "logo.png": b"\x89PNG\0\xff",
    }
    assert packed(write(tmp_path / "shop", files), tmp_path) == {
        "settings.py": b"# coding: latin-1\nKEY = '<REDACTED>'  # \xe9\nDB_PASSWORD = '<REDACTED>'\n",
        "notes.txt": b"Log in with <REDACTED>, or ask user@example.com",
        "windows.txt": "<REDACTED>".encode("utf-16"),
        ".env": b"PORT=80\nAPI_SECRET=redacted\n",
        "config.yaml": b"password: redacted\nmax_token: 4000\nsecret: ${SECRET}\ntoken: from-tests\n",
        "config.json": b'{"db_password": "redacted", "token": 12345, "secret": null}',
        "test_config.py": b"TOKEN = 'from-tests'\r\n",
        "logo.png": b"\x89PNG\0\xff",
    }


def test_what_git_ignores_is_left_out_and_the_checkout_runs_nothing(tmp_path):
    files = dict.fromkeys(["app/a.py", "app/local.py", "app/tracked.txt", "app/private/b.py", "vendor/c/c.py"], "")
    files["app/.env"] = "# the old one was abc\nDEBUG=true\nHOST=db.corp.internal\nPASSWORD=letmein\n"
    checkout = write(tmp_path / "checkout", files | {".gitignore": "local.py\n*.txt\nprivate/\nvendor/\n.env\n"})
    monitor = ["config", "core.fsmonitor", f"touch {tmp_path / 'ran'}"]
    for command in (["init", "-q"], ["add", "-f", "app/tracked.txt"], monitor):
        subprocess.run(["git", "-C", checkout, *command], check=True)
    settings = b"DEBUG=true\nHOST=redacted\nPASSWORD=redacted\n"
    assert packed(checkout / "app", tmp_path) == {"a.py": b"", "tracked.txt": b"", ".env": settings}
    assert list(packed(checkout / "vendor" / "c", tmp_path)) == ["c.py"]
    assert not (tmp_path / "ran").exists()


def test_the_name_and_the_bytes_depend_only_on_content_and_pins(tmp_path):
    first = write(tmp_path / "first", {"a.py": "A = 1", "b/c.py": ""})
    second = shutil.copytree(first, tmp_path / "elsewhere" / "second", copy_function=shutil.copyfile)
    (second / "a.py").chmod(0o700)
    name = pack_into(first, tmp_path)
    assert ENVIRONMENT_NAME.fullmatch(name) and name.startswith("shop-1.0-b-c-")
    assert pack_into(second, second.parent) == name
    assert (tmp_path / f"{name}.tar.gz").read_bytes() == (second.parent / f"{name}.tar.gz").read_bytes()
    assert pack_into(first, tmp_path, pins=("six==1",)) != name != pack_into(write(first, {"a.py": ""}), tmp_path)
    assert packed(second / "a.py", tmp_path) == {"a.py": b"A = 1"}


def test_too_large_a_project_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "LARGEST_TOTAL", 10)
    with pytest.raises(CodexlabError, match="move its data out"):
        pack_into(write(tmp_path / "shop", {"a.txt": "x" * 6, "b.txt": "x" * 6}), tmp_path)
    assert os.listdir(tmp_path) == ["shop"]

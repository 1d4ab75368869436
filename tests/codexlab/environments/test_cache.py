"""Building an environment from its archive, once."""

import concurrent.futures
import dataclasses
import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from codexlab import CodexlabError, Limits
from codexlab.environments import building, cache
from codexlab.environments.archive import Description, write_archive
from codexlab.environments.cache import prepare
from codexlab.io.retries import TransientError
from codexlab.sandbox.config import SandboxConfig
from codexlab.sandbox.jobs import script_job
from codexlab.sandbox.pool import Sandbox

CONFIG = SandboxConfig(workers=1)
SETUP = """
import pathlib, setuptools
pathlib.Path("lib/shop/made.py").write_text("RATE = 3")
setuptools.setup(name="shop", version="1.0", packages=["shop"], package_dir={"": "lib"})
"""
SHOP = "from wheeled import VERSION\nfrom shop.made import RATE\ndef price(): return RATE * VERSION  # the original\n"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEXLAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def pack(tmp_path):
    def pack(files, project="shop 1.0", **settings):
        contents = [(path, text.encode()) for path, text in files.items()]
        name = write_archive(Description(project=project, **settings), contents, tmp_path)
        return name, str(tmp_path / f"{name}.tar.gz")

    return pack


@pytest.fixture
def index(tmp_path, serve_index, monkeypatch):
    """Two versions of a package, which depends on a release of the project itself."""
    for name, version in (("wheeled", 2), ("wheeled", 5), ("shop", 9)):
        folder = tmp_path / "index" / name
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}.py", f"VERSION = {version}\n")
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: shop\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", f"{name}.py,,\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", serve_index(tmp_path / "index"))
    monkeypatch.setenv("PIP_RETRIES", "0")


@pytest.mark.slow
def test_a_project_is_built_with_its_pins_and_its_code_lies_in_one_place(index, pack):
    files = {"setup.py": SETUP, "lib/shop/__init__.py": SHOP}
    prepared = prepare(*pack(files, pins=("shop==9", "wheeled==2"), builds=True), CONFIG)

    program = f"import sys; sys.path[:0] = {[*prepared.own_path, *prepared.installed]!r}\n"
    program += "import importlib.metadata, shop; print(shop.price(), importlib.metadata.version('shop'))"
    with Sandbox(CONFIG, Limits()) as sandbox:
        execution = sandbox.run(dataclasses.replace(script_job(program), mounted=str(prepared.root)))
    assert execution.stdout == "6 1.0\n", execution

    copies = {path.resolve() for path in prepared.root.rglob("*.py") if "the original" in path.read_text()}
    assert copies == {prepared.source / "shop" / "__init__.py"}
    assert not list(prepared.root.rglob("shop.py"))
    assert {path.name.partition(".")[0] for path in prepared.root.rglob("*.pyc")} >= {"made", "wheeled"}

    # Another project shares the package's bytecode.
    other = prepare(*pack({"a.py": ""}, project="other", pins=("wheeled==2",)), CONFIG)
    first, second = (next(root.rglob("wheeled.*.pyc")) for root in (prepared.root, other.root))
    assert first.samefile(second)


@pytest.mark.slow
def test_a_pin_that_cannot_be_installed_leaves_no_environment(index, serve_index, pack):
    name, archive = pack({"a.py": ""}, pins=("wheeled==3",))
    with pytest.raises(CodexlabError, match=r"wheeled==3 has no wheel.*make the dataset anew"):
        prepare(name, archive, CONFIG)
    with pytest.raises(CodexlabError, match="archive is missing"):
        prepare(name, "", CONFIG)

    serve_index.fault = lambda method, path: 503
    with pytest.raises(TransientError, match="run the command again"):
        prepare(*pack({"a.py": ""}, pins=("wheeled==2",)), CONFIG)


def test_racing_callers_build_once_and_a_deleted_cache_is_built_again(pack, tmp_path, monkeypatch):
    builds = []
    build = building.build_environment
    monkeypatch.setattr(building, "build_environment", lambda *arguments: builds.append(1) or build(*arguments))
    name, archive = pack({"__init__.py": "", "a.py": "A = 1"}, folder="shop")
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: prepare(name, archive, CONFIG), range(4)))
    assert len(builds) == 1 and results == [prepare(name, "", CONFIG)] * 4
    assert Path(results[0].own_path[0], "shop", "a.py").read_text() == "A = 1"
    assert (tmp_path / "cache" / "environments").stat().st_mode & 0o077 == 0

    # Another installation of codexlab gets links of its own, and needs no archive.
    monkeypatch.setattr(cache, "_tools_name", lambda: "tools-other")
    tools = prepare(name, "", CONFIG).installed[-1]
    assert tools not in results[0].installed and Path(tools, "pytest").is_dir()

    shutil.rmtree(tmp_path / "cache")
    assert (prepare(name, archive, CONFIG).source / "a.py").exists() and len(builds) == 2


def test_an_archive_that_is_not_the_named_one_is_refused(pack, tmp_path):
    name, archive = pack({"a.py": "A = 1"})
    whole = Path(archive).read_bytes()
    _, changed = pack({"a.py": "A = 2"})
    for content in (Path(changed).read_bytes(), whole[:-30], b"", b"text"):
        Path(archive).write_bytes(content)
        with pytest.raises(CodexlabError, match=r"is damaged.*Copy it again"):
            prepare(name, archive, CONFIG)

    with tarfile.open(archive, "w:gz") as escaping:
        escaping.addfile(tarfile.TarInfo("../../../../../escaped"), io.BytesIO())
    with pytest.raises(CodexlabError, match="is damaged"):
        prepare(name, archive, CONFIG)
    assert not list(tmp_path.rglob("escaped"))

    with pytest.raises(CodexlabError, match="a pin is not NAME==VERSION"):
        prepare(*pack({"a.py": ""}, pins=("six @ file:///six",)), CONFIG)
    with pytest.raises(CodexlabError, match="not the name of an environment"):
        prepare("../up", archive, CONFIG)

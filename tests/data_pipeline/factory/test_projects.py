"""Finding a project's tests and what they need, and building it."""

import os
import subprocess
import tarfile
import zipfile

import pytest

import codexlab
from codexlab.data_pipeline.factory.record.suites import find_suite
from codexlab.data_pipeline.sources.planning import listed_sources
from codexlab.data_pipeline.sources.projects import find_projects
from codexlab.environments.declarations import Declarations
from codexlab.environments.lists import locked_versions
from codexlab.environments.requirements import needed_by_tests
from codexlab.io.archives import Member, unpack

WORKFLOW = """
jobs:
  lint: {steps: [{run: pip install ruff && ruff check}]}
  test:
    steps:
      - uses: actions/checkout@v4
      - run: |
          python -m pip install pytest pytest-cov freezegun -r needs.txt
          A=1 uv run --python ${{ matrix.python }} pytest -n 4 --cov checks -m "not slow" checks
"""
MANAGE = 'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "app.settings")'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("files", "place", "command"),
    [
        (
            {"tox.ini": "[testenv]\ncommands =\n  lint: pytest docs\n  pytest {posargs:checks}"},
            "tox",
            "-m pytest checks",
        ),
        (
            {".travis.yml": "script: coverage run -m unittest discover -s checks"},
            "Travis",
            "-m unittest discover -s checks",
        ),
        ({".github/workflows/ci.yml": WORKFLOW}, "GitHub Actions", "-m pytest -mnot slow checks"),
        (
            {"pyproject.toml": '[tool.tox.env_run_base]\ncommands = [["python", "checks/test.py"]]'},
            "tox",
            "checks/test.py",
        ),
        ({"pyproject.toml": '\ufeff[tool.pdm.scripts]\r\ntest = "pytest checks"'}, "pyproject", "-m pytest checks"),
        (
            {"pytest.ini": "[pytest]\naddopts = --cov=a --doctest-modules"},
            "pytest's defaults",
            "-m pytest --doctest-modules",
        ),
        (
            {"backend/manage.py": MANAGE},
            "pytest's defaults",
            "-m pytest --ds=app.settings --override-ini=python_files=test*.py *_test.py *_tests.py",
        ),
        (
            {"manage.py": MANAGE, "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = app.ci\npython_files = a.py"},
            "pytest's defaults",
            "-m pytest --ds=app.ci",
        ),
        ({"manage.py": MANAGE, "conftest.py": "settings.configure()"}, "pytest's defaults", "-m pytest"),
        ({"example/manage.py": MANAGE}, "pytest's defaults", "-m pytest"),
        ({"tox.ini": "[", ".travis.yml": "[", "pyproject.toml": "["}, "pytest's defaults", "-m pytest"),
    ],
)
def test_how_the_tests_run_is_found(tmp_path, files, place, command):
    found, commands = find_suite(Declarations(write(tmp_path, files | {"checks/test.py": "", "docs/a.py": ""})))
    assert (found, [" ".join(each) for each in commands]) == (place, [command])


def test_requirements_are_gathered_by_name_only(tmp_path):
    files = {
        ".github/workflows/ci.yml": WORKFLOW,
        "needs.txt": "six>=1  # why\n-e .\nlocal @ file:///somewhere\nsome.tar.gz\n--index-url http://127.0.0.1:1\n",
        "tox.ini": "[testenv]\ndeps =\n  mock\n  py27: enum34\nextras = fast",
        "pyproject.toml": '[dependency-groups]\ntest = [{include-group = "more"}]\nmore = ["pytz", "mypy"]',
    }
    declared = ["attrs", "ujson; extra == 'fast'", "sphinx; extra == 'docs'", "colorama; os_name == 'nt'", "demo[fast]"]
    needed = needed_by_tests(Declarations(write(tmp_path, files)), "demo", declared)
    assert sorted(map(str, needed)) == ["attrs", "freezegun", "mock", "pytz", "six>=1", "ujson"]


POETRY = """
[tool.poetry.dependencies]
python = "^3.11"
pydantic = {version = "^1.10", extras = ["email"]}
httpx = "^0.27.2"
attrs = "~23.1.4"
six = "1.16.0"
click = ">=8 <9"
own = {path = "../own"}
ujson = {version = "*", optional = true}
[tool.poetry.group.dev.dependencies]
respx = "*"
black = "*"
"""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"requirements/base.txt": "flask==3.0", "requirements/dev.txt": "-r base.txt\nfaker\ntorch\nmypy"},
            "faker flask==3.0",
        ),
        ({"requirements.txt": "flask", "requirements-dev.txt": "faker", "requirements-docs.txt": "a"}, "faker flask"),
        (
            {"pyproject.toml": POETRY},
            "attrs==23.1.*,>=23.1.4 click<9,>=8 httpx==0.27.*,>=0.27.2 pydantic[email]==1.*,>=1.10 respx six==1.16.0",
        ),
        ({"Pipfile": '[packages]\nflask = "*"\n[dev-packages]\nfaker = "==25.0"'}, "faker==25.0 flask"),
        (
            {
                "requirements.txt": "django",
                "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = app.settings",
                "app/tests/test_a.py": "@pytest.mark.asyncio\nasync def test(db,\n    mocker): pass",
            },
            "django pytest-asyncio pytest-django pytest-mock",
        ),
        ({"requirements.txt": "django", "manage.py": MANAGE}, "django pytest-django"),
        (
            {"app.py": "import yaml\nimport unheard_of\nimport redis\nfrom attr import s", "redis.py": ""},
            "attrs pyyaml",
        ),
    ],
)
def test_an_application_s_dependencies_are_found(tmp_path, files, expected):
    assert sorted(map(str, needed_by_tests(Declarations(write(tmp_path, files)), "demo", []))) == expected.split()


def test_a_lock_file_gives_the_versions_that_it_settles(tmp_path):
    packages = [("Flask", "3.0.1"), ("numpy", "1.26"), ("numpy", "2.1"), ("pytest", "6.0"), ("six", "1 --index-url x")]
    lock = "".join(f'[[package]]\nname = "{name}"\nversion = "{version}"\n' for name, version in packages)
    assert locked_versions(Declarations(write(tmp_path, {"uv.lock": lock}))) == ["flask==3.0.1"]


def test_an_archive_is_unpacked_inside_its_folder(tmp_path):
    unpack([Member(name, 1, lambda limit: b"x") for name in ("../up.py", "/root.py")], tmp_path / "in")
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.py")) == ["in/root.py", "in/up.py"]


def test_links_in_an_archive_are_followed_only_inside_it(tmp_path):
    (tmp_path / "secret.py").write_text("secret")
    links = {"tests/m.py": "../docs/m.py", "copy": "docs", "out.py": "../secret.py", "root.py": f"{tmp_path}/secret.py"}
    members = [Member(name, 0, lambda limit, to=to: to.encode(), is_link=True) for name, to in links.items()]
    unpack([*members, Member("docs/m.py", 1, lambda limit: b"x")], tmp_path / "in")
    found = {str(path.relative_to(tmp_path / "in")): path.read_text() for path in (tmp_path / "in").rglob("*.py")}
    assert found == dict.fromkeys(["copy/m.py", "docs/m.py", "tests/m.py"], "x")


@pytest.mark.slow
def test_a_hidden_pytest_ini_and_a_relative_link_are_followed_and_a_failed_build_says_why(tmp_path, read_rows):
    files = {
        ".pytest.ini": "[pytest]\npythonpath = helpers\n",
        "docs/m.py": 'def triple(n):\n    """Three times the number."""\n    return 3 * n\n',
        "tests/test_m.py": "from m import triple\ndef test(): triple(4321)\n",
        "setup.py": "open('log', 'w')\nprint('error: no Fortran compiler')\nraise SystemExit(1)\n",
    }
    project = write(tmp_path / "linked", files | {"helpers/other.txt": ""})
    (project / "helpers" / "m.py").symlink_to("../docs/m.py")
    (project / "helpers" / "loop").symlink_to("..")
    project.chmod(0o555)  # the copy that is built can be written to all the same
    out = codexlab.trace_problems(project, tmp_path / "out").out
    (problem,) = read_rows(out / "problems.jsonl")
    assert "candidate(4321) == 12963" in problem["test"]
    assert "(error: no Fortran compiler)" in read_rows(out / "projects.jsonl")[0]["notes"][0]


def test_dependencies_are_those_of_an_earlier_run(tmp_path, write_rows):
    write_rows(tmp_path / "projects.jsonl", [{"project": "pypi:demo==1.0", "dependencies": ["six==1.16.0"]}])
    found = find_projects(["pypi:demo==1.0", "pypi:other==2"], versions_from=str(tmp_path))
    assert [each.versions for each in found] == [("six==1.16.0",), ()]
    write_rows(tmp_path / "projects.jsonl", [{"project": "pypi:demo==1.0", "dependencies": ["six @ file:///x"]}])
    with pytest.raises(codexlab.CodexlabError, match="NAME==VERSION"):
        find_projects(["pypi:demo==1.0"], versions_from=str(tmp_path))


def test_the_shipped_projects_are_pinned():
    projects = find_projects(["builtin:projects"])
    assert len(projects) >= 30 and all("==" in each.stamp and not each.failure for each in projects)


def test_everything_names_each_project_once(monkeypatch):
    monkeypatch.setattr("codexlab.data_pipeline.sources.projects._stamp", str)
    projects = find_projects(["builtin:everything"])
    releases = [each for each in projects if each.is_fetched]
    assert len({each.name.partition("==")[0] for each in releases}) == len(releases) > 150
    assert all("==" in each.asked_for for each in releases)
    assert [each.asked_for for each in releases] == listed_sources("builtin:releases")
    runs_tests = {each.name.partition("==")[0]: each.runs_tests for each in projects}
    assert [runs_tests[name] for name in ("pypi:toolz", "pypi:django", "builtin:stdlib", "module:scipy")] == [
        True,
        False,
        False,
        False,
    ]


@pytest.fixture
def index(tmp_path, serve_index, monkeypatch):
    """On loopback: a project, a dependency that has a wheel, and one that has only a source release."""
    root = tmp_path / "index"

    def release(name, files, **keywords):
        setup = (
            f"import contextlib, setuptools\nwith contextlib.suppress(OSError): open({str(tmp_path / 'ran')!r}, 'w')\n"
        )
        setup += f"setuptools.setup(name={name!r}, version='1.0', license='MIT', **{keywords!r})\n"
        (root / name).mkdir(parents=True)
        with tarfile.open(root / name / f"{name}-1.0.tar.gz", "w:gz") as archive:
            archive.add(write(tmp_path / name, files | {"setup.py": setup}), f"{name}-1.0")

    code = "from wheeled import twice\nimport unbuilt\n"
    code += 'def up(x):\n    """One more than twice x."""\n    return twice(x) + 1\n'
    tests = "import importlib.util, unittest, demo\nclass T(unittest.TestCase):\n    def test(self):\n"
    tests += "        assert not importlib.util.find_spec('numpy')\n        [demo.up(n) for n in range(4)]\n"
    files = {
        "lib/demo.py": code,
        "checks/one.py": tests,
        "tox.ini": "[testenv]\ncommands = python -m unittest checks.one",
    }
    release("demo", files, py_modules=["demo"], package_dir={"": "lib"}, install_requires=["wheeled", "unbuilt"])
    release("unbuilt", {"unbuilt.py": ""}, py_modules=["unbuilt"])
    (root / "wheeled").mkdir()
    with zipfile.ZipFile(root / "wheeled" / "wheeled-2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("wheeled.py", 'def twice(x):\n    """Double the number."""\n    return 2 * x\n')
        wheel.writestr(
            "wheeled-2.dist-info/METADATA", "Metadata-Version: 2.1\nName: wheeled\nVersion: 2\nLicense: ISC\n"
        )
        wheel.writestr("wheeled-2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("wheeled-2.dist-info/RECORD", "wheeled.py,,\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", serve_index(root))


@pytest.mark.slow
def test_a_release_is_built_in_the_sandbox_and_tested_in_its_own_environment(
    index, serve_index, tmp_path, read_rows, monkeypatch
):
    def trace():
        config = codexlab.TraceConfig(workers=1, libraries=True)
        return codexlab.trace_problems(["pypi:demo", "pypi:absent"], tmp_path / "out", config)

    # What the index fails to send, a project or a dependency, is asked for again by the next run.
    monkeypatch.setenv("PIP_RETRIES", "0")
    serve_index.fault = lambda method, path: path.startswith(("/wheeled", "/absent")) and 503
    assert trace().counts["kept"] == 0
    serve_index.fault = lambda method, path: None
    result = trace()
    problems = {row["task_id"]: row for row in read_rows(result.out / "problems.jsonl")}
    origins = [(problems[name]["source"], problems[name]["license"]) for name in ("demo.up", "wheeled.twice")]
    assert origins == [("demo 1.0", "MIT AND ISC"), ("wheeled 2", "ISC")]
    assert problems["demo.up"]["prompt"].startswith("def twice(x):")
    demo, absent = read_rows(result.out / "projects.jsonl")
    assert (demo["found_in"], demo["notes"], absent["ran"]) == ("tox", [], False)
    assert demo["dependencies"] == ["unbuilt==1.0", "wheeled==2"]
    assert "no source release" in absent["notes"][0] and not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_repository_is_traced_by_its_url(tmp_path, read_rows):
    code = 'def f(x):\n    """Square.\n\n    >>> [f(x) for x in (2, 3, 4)]\n    [4, 9, 16]\n    """\n    return x * x\n'
    repository = write(tmp_path / "squares", {"squares.py": code, "LICENSE": "Apache License, Version 2.0"})
    for command in (["init", "-q"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "a"]):
        subprocess.run(["git", "-C", repository, *command], check=True)
    out = codexlab.trace_problems(repository.as_uri(), tmp_path / "out").out
    (problem,) = (row for row in read_rows(out / "problems.jsonl") if row["task_id"] == "squares.f")
    assert (problem["source"], problem["license"]) == ("squares", "Apache-2.0")

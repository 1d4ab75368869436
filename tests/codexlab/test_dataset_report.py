"""`problems show` and the report, on datasets that were merged and filtered."""

import dataclasses
import json
import re
import shutil
import subprocess

import pytest

import codexlab
from codexlab.outputs.folder import Output
from codexlab.problems.candidate import Dropped
from codexlab.problems.dataset import DATASET_FILES, Provenance, write_dataset
from codexlab.problems.problem import Problem
from codexlab.report import dataset_browser

HOSTILE = "</script><img src=x onerror=alert(1)>"


def problem(name, source, **columns):
    prompt = f'def {name}(x):\n    """Repeat the word {name}."""\n'
    test = f"def check(candidate):\n    assert candidate(1) == {name!r}\n"
    task_id = f"{source.split()[0]}.{name}"
    return Problem(task_id, prompt, f"    return x * {name!r}\n", test, name, source, origin="mined", **columns)


ADD, PAY = problem("add", "shop 1", split="train"), problem("pay", "shop 1", split="heldout")
SLUG = problem("slug", "blog 2", split="train")
SHOP_DROPS = [Dropped(f"shop.f{number}", "no_docstring", "it has none", "shop 1") for number in range(5)]
BLOG_DROPS = [Dropped("blog.render", "from_a_later_release", HOSTILE, "blog 2")]


@pytest.fixture
def store(tmp_path):
    """Write a dataset as a stage does, but with these outcomes."""

    def write(name, outcomes, stage="problems mine", inputs=(), projects=()):
        provenance = Provenance(stage, inputs=[folder / "problems.jsonl" for folder in inputs])
        with Output(tmp_path / name, stage, [*DATASET_FILES, "projects.jsonl"], None, {}, False) as output:
            if projects:
                (output.path / "projects.jsonl").write_text("\n".join(map(json.dumps, projects)))
            return output.finish(write_dataset(output.path, outcomes, provenance)).out

    return write


@pytest.fixture
def shop(store):
    return store("shop", [ADD, PAY, *SHOP_DROPS])


@pytest.fixture
def blog(store):
    return store("blog", [SLUG, *BLOG_DROPS])


def by_project(shown):
    return {row["source"]: (row["candidates"], sum(row["kept"].values())) for row in shown["projects"]}


def page_of(folder):
    return (codexlab.write_report(folder, folder.with_name("page")).out / "report.html").read_text()


def embedded(page, name):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', page)[1])


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_drops_travel_through_a_merge_and_a_filter_and_outlive_the_inputs(shop, blog, store, tmp_path, cli):
    merged = store("merged", [ADD, PAY, SLUG], "problems import", [shop, blog])
    filtered = store("filtered", [ADD, SLUG, Dropped.of(PAY, "too_hard", "0")], "problems filter", [merged])
    copy = shutil.copytree(filtered, tmp_path / "copy")
    for folder in (shop, blog, merged, filtered):
        shutil.rmtree(folder)

    shown = codexlab.show_problems(copy)
    assert shown["overall"]["dropped"] == {"no_docstring": 5, "too_hard": 1, "from_a_later_release": 1}
    assert by_project(shown) == {"shop 1": (7, 1), "blog 2": (2, 1)}
    overview = cli("problems", "show", copy)[1]
    assert "Kept 2 of 9" in overview and re.search(r"shop 1 +7 +1 +no_docstring 5, too_hard 1\n", overview)
    one = cli("problems", "show", copy, "f3")[1]
    assert "no_docstring: it has none" in one and "problems mine (shop)" in one and "--describe_with" in one
    assert "from_a_later_release" in cli("problems", "show", copy, "render")[1]


@pytest.mark.slow
def test_nothing_is_counted_twice_or_lost_with_copies_and_subsets(shop, blog, tmp_path):
    config = codexlab.ImportConfig(workers=1)
    copy = shutil.copytree(blog, tmp_path / "copy")
    merged = codexlab.import_problems([f"{shop}:heldout", blog, blog, copy], tmp_path / "merged", config).out
    shown = codexlab.show_problems(merged)
    assert [step["candidates"] for step in shown["funnel"]] == [7, 2, 4]
    assert shown["overall"]["dropped"] == {"no_docstring": 5, "not_selected": 1, "from_a_later_release": 1}
    assert shown["overall"]["repeated"] == 2
    assert by_project(shown) == {"shop 1": (7, 1), "blog 2": (2, 1)}


def test_a_function_that_one_input_dropped_and_another_kept_counts_as_kept(shop, store):
    filtered = store("filtered", [Dropped.of(ADD, "too_hard", "0")], "problems filter", [shop])
    traced = store("traced", [problem("f0", "shop 1"), *SHOP_DROPS[1:]], "problems trace")
    merged = store("merged", [ADD, PAY, problem("f0", "shop 1")], "problems import", [filtered, shop, traced])
    shown = codexlab.show_problems(merged)
    assert [step.get("folder") for step in shown["funnel"]] == ["shop", "filtered", "traced", None]
    assert by_project(shown) == {"shop 1": (7, 3)} and shown["overall"]["dropped"] == {"no_docstring": 4}


def test_unrelated_contest_rows_with_one_id_are_both_counted(store):
    first = store("first", [Dropped("1", "no_tests")], "problems import")
    second = store("second", [Dropped("1", "no_solution")], "problems import")
    merged = store("merged", [], "problems import", [first, second])
    assert codexlab.show_problems(merged)["overall"]["dropped"] == {"no_tests": 1, "no_solution": 1}


def test_an_earlier_releases_merge_is_counted_from_its_funnel(shop, blog, store, cli):
    def as_released(manifest):
        del manifest["counts"]["funnel"][0]["id"], manifest["contents"]["earlier_dropped.jsonl"]

    old = store("old", [ADD, PAY], "problems import", [shop])
    edit_manifest(old, as_released)
    (old / "earlier_dropped.jsonl").unlink()
    assert codexlab.show_problems(old)["overall"]["dropped"] == {"no_docstring": 5}
    assert "only counted, with no name or project: 5." in cli("problems", "show", old)[1]
    assert "lacks the names of 5" in cli("problems", "show", old, "f3")[2]

    # With its input beside it, the drops are listed, and still counted once. An old detail may hold a secret.
    edit_manifest(shop, lambda manifest: manifest.update(revision=0))
    again = store("again", [ADD, PAY], "problems import", [old, shop])
    overall = codexlab.show_problems(again)["overall"]
    assert (overall["dropped"], overall["unlisted"]) == ({"no_docstring": 5}, 0)
    assert codexlab.show_problems(again, "f3")["dropped"][0]["detail"] == ""


def test_an_input_without_its_drops_is_still_counted(shop, store, capsys):
    (shop / "dropped.jsonl").unlink()
    merged = store("merged", [ADD, PAY], "problems import", [shop])
    assert "dropped.jsonl is missing" in capsys.readouterr().err
    assert codexlab.show_problems(merged)["overall"]["unlisted"] == 5


def test_problems_in_their_project_are_shown_with_no_path_of_this_machine(store, tmp_path, cli):
    (archive := tmp_path / "shop-1-ab.tar.gz").write_bytes(b"")
    inside = {"environment": "shop-1-ab", "path": "shop/cart.py", "archive": str(archive)}
    by_calls = dataclasses.replace(PAY, **inside, coverage=1.0, mutation_score=0.75, mutants=8)
    by_tests = dataclasses.replace(problem("ship", "shop 1"), **inside, test="", project_tests=("t.py::a",), mutants=1)
    projects = [
        {"project": str(tmp_path), "sources": ["shop 1"], "tested": 4, "tested_kept": 3, "environment": "shop-1-ab"},
        {"project": str(tmp_path / "empty"), "sources": [], "notes": [str(tmp_path)]},
    ]
    outcomes = [ADD, by_calls, by_tests]
    merged = store("merged", outcomes, "problems import", [store("traced", outcomes, projects=projects)])

    overview = cli("problems", "show", merged)[1]
    assert re.search(r"shop 1 +3 +3 +1 +1 +1 +4 +3 +shop-1-ab\n", overview)
    assert re.search(r"empty( +0){5} +- +- +no function was found", overview)
    assert "mutation score: 75% of 8 mutants" in cli("problems", "show", merged, "pay")[1]
    assert "too few mutants (1)" in cli("problems", "show", merged, "ship")[1]
    page = page_of(merged)
    *_, about, code = embedded(page, "dataset-0")[2]
    assert "share a process" in about and "shop/cart.py" in about and "t.py::a" in code
    assert str(tmp_path) not in page + (merged / "earlier_projects.jsonl").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_browser_counts_every_drop_and_lists_a_share_of_each_reason(store, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_browser, "MAX_DROPS", 3)
    inputs = [store("blog", BLOG_DROPS), store("shop", SHOP_DROPS)]
    page = page_of(store("merged", [], "problems import", inputs))
    assert [row[0] for row in embedded(page, "dataset-0")] == ["blog.render", "shop.f0", "shop.f1"]

    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--no-proxy-server"]
    command = ["chromium", "--headless", "--no-sandbox", *offline, f"--user-data-dir={tmp_path / 'profile'}"]
    address = (tmp_path / "page" / "report.html").as_uri()
    drawn = subprocess.run([*command, "--dump-dom", address], capture_output=True, text=True, timeout=120).stdout
    assert "The page holds 3 of these 6" in drawn and ">shop 1 (5)</option>" in drawn
    assert "&lt;/script&gt;&lt;img" in drawn and "<img" not in drawn

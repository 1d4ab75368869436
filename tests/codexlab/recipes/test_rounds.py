"""Real stages around a scripted sampler, so that what each round must choose and train on is known beforehand."""

import json
import re
import shlex
import shutil

import pytest

import codexlab
from codexlab.problems.sample import Completion
from codexlab.recipes import run as running
from codexlab.recipes.sections import filter_settings
from codexlab.recipes.summary import describe_run
from codexlab.sampling.sources import LocalModel

pytestmark = pytest.mark.slow

REFERENCE, WRONG = "    return abs(x)\n", "    return '</pre>\x1b[2J'\n"
OWN = ["    return max(x, -x)\n", "    return -min(x, -x)\n", "    return x if x > 0 else -x\n"]
NO_NEWS = [
    "    return abs( x )  # the same\n",
    "    return max(x,-x)\n",
    "    return (x * x) ** 0.5\nRESULT = 1\n",
    "    return sorted([x, -x])[1]  # cut off",
]
TAUGHT = ["easy", "medium", "hard", "hopeless"]
SCORED = [f"scored{number}" for number in range(8)]


def problem(name, **more):
    prompt = f'def f(x):\n    """The {name} one."""\n'
    test = "def check(candidate):\n    assert candidate(-2) == 2 and candidate(3) == 3\n"
    return {"task_id": name, "prompt": prompt, "canonical_solution": REFERENCE, "test": test, "entry_point": "f"} | more


def passing(skill, name):
    """What a model of this skill writes before its wrong samples."""
    if name == "easy" or (skill == 9 and name != "hopeless"):
        return (OWN * 4)[:10]
    if name == "medium":
        return [OWN[0], *NO_NEWS] if skill < 2 else [REFERENCE] * 10
    if name == "hard":
        return OWN[: max(skill - 1, 0) * 3]
    return [REFERENCE] * 4 * skill if name in SCORED[1:] else []


@pytest.fixture(scope="module")
def loop(model_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rounds")
    teacher = shutil.copytree(model_folder, folder / "teacher")
    (teacher / "config.json").write_text((teacher / "config.json").read_text() + "\n")
    taught = [*map(problem, TAUGHT), problem("unseen", split="heldout", canonical_solution=OWN[2])]
    for name, rows in {"taught": taught, "scored": map(problem, SCORED)}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    class Scripted:
        def __init__(self, model):
            found = re.search(r"round-(\d)", model)
            self.skill = int(found[1]) if found else 9 if "teacher" in model else int("codex-s" in model)

        def complete(self, requests, on_finish):
            for each in requests:
                run.asked.append((self.skill, each.name))
                texts = [[*passing(self.skill, each.name), *[WRONG] * 10][number] for number in each.numbers]
                yield [Completion(text, 1, -1.0, -1.0, "length" if "cut off" in text else "eos") for text in texts]

    def run(out, overwrite=False, **overrides):
        run.asked = []
        return codexlab.run_recipe(codexlab.load_recipe(recipe, overrides), folder / out, overwrite=overwrite)

    settings = {
        "model": str(model_folder),
        "skip": ["codex", "codex-d"],
        "corpus": {"benchmarks": []},
        "problems": {"files": [str(folder / "taught.jsonl")]},
        "filter": {"n": 10, "reruns": 0},
        "codex_s": {"optim": {"warmup_steps": 0}, "validation": {"fraction": 0}},
        "evaluation": {"problems": str(folder / "scored.jsonl"), "n": 10, "temperature": 0.2},
    }
    (recipe := folder / "recipe.yaml").write_text(json.dumps(settings))
    run.folder, run.teacher = folder, teacher
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalModel, "sampler", lambda self, config: Scripted(str(self._name)))
        yield run


@pytest.fixture(scope="module")
def three_rounds(loop):
    loop("three")
    result = loop("three", rounds=3)
    return result, loop.asked


def solutions(folder):
    return [(each.task_id, each.canonical_solution) for each in codexlab.load_problems(folder)]


def test_samples_go_only_where_they_can_teach_and_finished_rounds_are_kept(three_rounds):
    _, asked = three_rounds
    assert [each for each in asked if each[1] not in SCORED] == [
        (skill, name) for skill in (1, 2) for name in ("medium", "hard", "hopeless")
    ]
    assert {skill for skill, name in asked if name in SCORED} == {2, 3}


def test_a_round_trains_the_last_model_on_references_and_on_distinct_solutions_of_the_hard(three_rounds):
    result, _ = three_rounds
    references = [(name, REFERENCE) for name in TAUGHT[:3]]
    assert solutions(result.out / "round-2/data") == [*references[:2], ("medium/sample1", OWN[0])]
    own = [(f"hard/sample{number}", text) for number, text in enumerate(OWN, start=1)]
    assert solutions(result.out / "round-3/data") == [*references, *own]
    trained = result.counts["stages"]["round-3/codex-s"]
    assert (trained["started_from"], trained["train_sequences"]) == (result.counts["models"]["round-2"], 6)
    assert trained["learning_rate"] == pytest.approx(0.2 * result.counts["stages"]["codex-s"]["learning_rate"])
    figures = [[each[key] for key in ("sampled", "solved", "own_solutions")] for each in result.counts["rounds"]]
    assert figures == [[5, 2, 0], [3, 2, 1], [3, 3, 3]]


def test_the_run_ends_on_one_screen_with_its_finding_an_example_and_commands_that_parse(three_rounds, cli):
    result, _ = three_rounds
    finding = result.counts["finding"]
    assert finding["sentences"] == ["On scored.jsonl, Codex-S (87.5% pass@1) beats the base model (0.0%)."]
    assert finding["sets"][0]["by_k"][0]["arms"]["round-2"]["pass@1"]["value"] == pytest.approx(0.7)
    assert (finding["example"]["before"], finding["example"]["after"]) == (WRONG.rstrip(), REFERENCE.rstrip())
    screen = describe_run(result)
    assert len(screen.splitlines()) <= 40 and "\x1b" not in screen and "return abs(x)" in screen
    assert re.search(r"round-3 - base +\+87\.5 \[\+62\.5, \+100\.0\]", screen) and "pass@100" not in screen
    generate, evaluate = (shlex.split(line)[1:] for line in screen.splitlines()[-2:])
    assert generate[:2] == ["generate", result.counts["models"]["round-3"]]
    assert cli(*evaluate, "--limit", "1")[0] == 0


def test_the_finding_says_which_model_wrote_the_scored_exercises(loop, write_rows):
    exercises = write_rows("written.jsonl", [problem(name, origin="synthesized", source="a/tutor") for name in SCORED])
    finding = loop("written", **{"evaluation.problems": str(exercises)}).counts["finding"]
    assert finding["sentences"][-1] == "A model, a/tutor, wrote the exercises in written.jsonl."


def test_the_report_opens_with_the_finding_and_plots_the_rounds(three_rounds, read_rows):
    result, _ = three_rounds
    page = (result.out / "report.html").read_text()
    assert page.index(result.counts["finding"]["sentences"][0]) < page.index("<nav>")
    assert "&lt;/pre&gt;" in page and "pass@100 needs" not in page
    solved, rates = (path.read_text().splitlines() for path in sorted(result.out.glob("figures/0[12]-*.csv")))
    assert solved[1:4] == [f"training problems,{number},{count},," for number, count in enumerate([2, 2, 3], start=1)]
    assert [round(float(line.split(",")[-3]), 3) for line in rates[1:5]] == [0, 0.35, 0.7, 0.875]


def test_an_interrupted_round_resumes_to_the_same_model(loop, three_rounds, monkeypatch):
    result, _ = three_rounds
    copy = shutil.copytree(result.out, loop.folder / "copy")
    for name in ("round-3/data", "round-3/codex-s"):
        shutil.rmtree(copy / name)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(running, "gather_solutions", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        loop("copy", rounds=3)
    loop("copy", rounds=3)
    weights = "round-3/codex-s/model/model.safetensors"
    assert loop.asked == [] and (copy / weights).read_bytes() == (result.out / weights).read_bytes()


def test_another_learning_rate_for_the_rounds_keeps_their_data(loop, three_rounds):
    copy = shutil.copytree(three_rounds[0].out, loop.folder / "faster")
    made = (copy / "round-2/data/problems.jsonl").stat().st_mtime_ns
    result = loop("faster", overwrite=True, rounds=2, **{"loop.rate_fraction": 1, "evaluation.models": []})
    first, second = (result.counts["stages"][name]["learning_rate"] for name in ("codex-s", "round-2/codex-s"))
    assert first == second and (copy / "round-2/data/problems.jsonl").stat().st_mtime_ns == made


def test_an_unfiltered_first_round_learns_every_reference_and_a_limit_takes_the_least_failed(loop):
    overrides = {"loop.limit": 3, "evaluation.also": ["heldout"], "evaluation.limit": 1}
    result = loop("unfiltered", unfiltered=True, rounds=3, **overrides)
    assert [name for name, _ in solutions(result.out / "unfiltered")] == TAUGHT and not (result.out / "filter").exists()
    second, third = ([name for skill, name in loop.asked if skill == each and name in TAUGHT] for each in (1, 2))
    assert (second, third) == (["medium", "hard", "hopeless"], ["easy", "medium", "hard"])
    assert (3, "unseen") in loop.asked
    assert [each["verdict"] for each in result.counts["finding"]["sets"]] == ["unclear", "unclear"]
    assert "On held-out projects, Codex-S (0.0% pass@1) is within noise of" in describe_run(result)


def test_a_stronger_model_filters_and_what_it_has_mastered_is_still_sampled(loop):
    result = loop("taught", rounds=2, **{"filter.model": loop.teacher, "evaluation.models": []})
    assert [name for name, _ in solutions(result.out / "filter")] == ["easy", "medium", "hard", "unseen"]
    assert [name for skill, name in loop.asked if skill == 1] == TAUGHT
    assert ("hard/sample1", OWN[0]) in solutions(result.out / "round-2/data")
    assert result.counts["finding"] is None and "codexlab generate" in describe_run(result)


def test_only_the_first_filter_asks_the_server():
    recipe = codexlab.load_recipe("smoke", {"filter": {"server": "http://127.0.0.1:1", "model": "big", "chat": True}})
    first, later = (filter_settings(recipe, number) for number in (1, 2))
    assert (first.server, first.chat, later.server, later.chat) == ("http://127.0.0.1:1", True, None, False)
    assert later.seed != first.seed


def test_the_rounds_end_when_nothing_is_left_to_learn(loop, capsys):
    result = loop("easy", rounds=4, **{"problems.limit": 1, "evaluation.models": []})
    assert len(result.counts["rounds"]) == 1 and "the rounds end after 1" in capsys.readouterr().err


def test_a_plain_filter_config_is_refused_with_the_fix():
    settings = {"model": "m", "sources": ("s",), "problems": codexlab.ProblemSources(files=("f",))}
    with pytest.raises(codexlab.CodexlabError, match=r"not a FilterConfig\. Write filter=codexlab\.FilterPlan"):
        codexlab.Recipe(**settings, filter=codexlab.FilterConfig(n=7))
    assert codexlab.Recipe(**settings, filter=codexlab.FilterPlan(n=7)).filter.n == 7

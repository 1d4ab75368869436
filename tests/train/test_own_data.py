"""Examples, conversations, mixes and gaps."""

import collections
import json
import random

import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import codexlab
from codexlab import TrainConfig
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.prompts import Example, encode_gap
from codexlab.sampling.sampler import Sampler
from codexlab.tokenizer.chat import ChatTemplate
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import find_sentinels, with_sentinels
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.data.order import Order, Seen
from codexlab.train.data.splits import Split
from codexlab.train.objectives import fill_in_the_middle

ASKED = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
USER, REPLY = {"role": "user", "content": "Add."}, {"role": "assistant", "content": "a + b"}
ONE_TURN = [ASKED.format("Add."), "a + b<|im_end|>"]
TWO_TURNS = [*ONE_TURN, "\n" + ONE_TURN[0], ONE_TURN[1]]
LAST_OF_TWO = ["".join(TWO_TURNS[:3]), ONE_TURN[1]]
IN_PARTS = REPLY | {"content": [{"type": "text", "value": "a + b"}]}
WRONG = {"role": "assistant", "content": "a - b"}
WITH_CALLS = (
    "{{ tools | map(attribute='function') | list | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def shown(result):
    return [part["text"] for part in result.counts["example"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "parts"),
    [
        ({"prompt": "add(a, b):", "completion": "a + b"}, ["add(a, b):", "a + b<|endoftext|>"]),
        ({"prompt": "add:", "completion": "a<|endoftext|>", "task_id": 1, "test": "x"}, ["add:", "a<|endoftext|>"]),
        ({"messages": [USER, REPLY, USER, REPLY, USER]}, TWO_TURNS),
        ({"messages": json.dumps([USER | {"content": [{"type": "text", "text": "Add."}]}, REPLY])}, ONE_TURN),
        ({"conversations": [{"from": "human", "value": "Add."}, {"from": "gpt", "value": "a + b"}]}, ONE_TURN),
        ({"prompt": [USER, REPLY, USER], "completion": [REPLY]}, LAST_OF_TWO),
        ({"instruction": "Add.", "input": "", "output": "a + b"}, ONE_TURN),
        ({"instruction": "Add.", "input": "a, b", "output": "a + b"}, [ASKED.format("Add.\n\na, b"), ONE_TURN[1]]),
        ({"instruction": "Add.", "output": "a + b", "history": [["Add.", "a + b"]]}, TWO_TURNS),
        ({"messages": [USER | {"content": [{"type": "text", "value": "Add."}]}, IN_PARTS]}, ONE_TURN),
        ({"messages": [USER, REPLY | {"tool_calls": []}]}, ONE_TURN),
        ({"messages": [USER, REPLY | {"weight": 0}, USER, REPLY | {"weight": 1}]}, LAST_OF_TWO),
        ({"messages": [USER, REPLY | {"loss": False}, USER, REPLY]}, LAST_OF_TWO),
        ({"messages": [USER, REPLY, USER], "chosen": REPLY, "rejected": WRONG}, LAST_OF_TWO),
        ({"prompt": "Add.", "chosen": [USER, REPLY, USER, REPLY], "rejected": [USER, WRONG]}, LAST_OF_TWO),
        ({"prompt": [USER], "chosen": [REPLY], "rejected": [WRONG]}, ONE_TURN),
        ({"instruction": "Add.", "chosen": "a + b", "rejected": "a - b"}, ONE_TURN),
        ({"input": {"messages": [USER]}, "preferred_output": [REPLY], "non_preferred_output": [WRONG]}, ONE_TURN),
        ({"prompt": "add:", "chosen": "a", "rejected": "b"}, ["add:", "a<|endoftext|>"]),
        ({"chosen": "add: yes", "rejected": "add: no"}, ["add:", " yes<|endoftext|>"]),
        (
            {"question_id": "q", "question": "Q", "solution": "def f(): 1", "test": "x", "messages": [USER, REPLY]},
            ONE_TURN,
        ),
    ],
)
def test_each_form_is_masked_alike_from_json_lines_and_parquet(train, chat_model, write_rows, tmp_path, row, parts):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "rows.parquet")
    for data in (write_rows("rows.jsonl", [row]), tmp_path / "rows.parquet"):
        assert shown(train(objective="codex-s", model=chat_model, data=data, dry_run=True)) == parts


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["tool_calls", "function_call", "LLaMA-Factory"])
def test_tool_calls_are_read_in_each_form_and_gain_no_nulls(train, chat_model, write_rows, tmp_path, form):
    calls = [call("read", path="a.py"), call("wait", seconds=2)]
    tools = [{"name": "read", "parameters": {"path": "text"}}, {"name": "wait", "parameters": {"seconds": "number"}}]
    if form == "tool_calls":
        first, second = ({"role": "assistant", "tool_calls": [{"function": function}]} for function in calls)
        row = {"messages": [USER, first, {"role": "tool", "content": "ok"}, second]}
        row["tools"] = [{"type": "function", "function": tool} for tool in tools]
    elif form == "function_call":
        as_text = [function | {"arguments": json.dumps(function["arguments"])} for function in calls]
        first, second = ({"role": "assistant", "content": None, "function_call": function} for function in as_text)
        row = {"messages": [USER, first, {"role": "function", "name": "read", "content": "ok"}, second]}
        row["functions"] = tools
    else:
        first, second = map(json.dumps, calls)
        turns = [("human", "Add."), ("function_call", first), ("observation", "ok"), ("function_call", second)]
        row = {"conversations": [{"from": role, "value": text} for role, text in turns], "tools": json.dumps(tools)}
    (template := tmp_path / "calls.jinja").write_text(WITH_CALLS)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "rows.parquet")
    for data in (write_rows("rows.jsonl", [row]), tmp_path / "rows.parquet"):
        assert shown(train(objective="codex-s", model=chat_model, data=data, chat_template=template, dry_run=True)) == [
            json.dumps(tools) + "<|im_start|>user\nAdd.<|im_end|><|im_start|>assistant\n",
            'read{"path": "a.py"}<|im_end|>',
            "<|im_start|>tool\nok<|im_end|><|im_start|>assistant\n",
            'wait{"seconds": 2}<|im_end|>',
        ]
    with pytest.raises(codexlab.CodexlabError, match="template_cannot_show_tool_call 1"):
        train(objective="codex-s", model=chat_model, data=data, dry_run=True)


@pytest.mark.slow
def test_rows_that_are_marked_as_bad_or_for_testing_are_dropped_and_counted(train, write_rows, humaneval):
    marks = [{"label": False}, {"kto_tag": "false"}, {"weight": 0}, {"rejected": True}, {"label": True}]
    marks += [{"split": split} for split in ("test", "Validation", "test_sft", "train")]
    examples = [{"prompt": f"{number}:", "completion": "a"} for number in range(len(marks))]
    for rows in (examples, [problem.to_row() for problem in humaneval[22:24] + humaneval[27:31] + humaneval[52:55]]):
        data = write_rows("rows.jsonl", [row | mark for row, mark in zip(rows, marks, strict=True)])
        counts = train(objective="codex-s", data=data, dry_run=True, test_splits=True).counts
        assert counts["dropped"] == {"marked_bad": 4, "test_split": 2, "validation_split": 1}
        assert counts["train_sequences"] + counts["heldout_sequences"] == 2


@pytest.mark.slow
def test_columns_that_are_not_read_are_named(train, write_rows, capsys):
    data = write_rows("rows.jsonl", [{"id": 1, "code": "f", "input": "[1]", "output": "1", "note": None}])
    counts = train(objective="codex-s", data=data, dry_run=True).counts
    assert (counts["columns_read"], counts["columns_left_out"]) == (["input", "output"], ["code", "id"])
    assert "are ignored: code, id. Training reads: input, output." in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved",
    [
        b"prompt,completion\n\"def f():\n\",    return 'a'\n",
        b'\xef\xbb\xbfsep=;\r\nPrompt;Completion;\r\n"def f():\r\n";"    return \'a\'";\r\n;;\r\n',
        "prompt\tcompletion\r\n\"def f():\n\"\t    return 'a'\r\n".encode("utf-16"),
    ],
)
def test_a_spreadsheets_cells_keep_their_indentation(train, tmp_path, saved):
    (tmp_path / "rows.csv").write_bytes(saved)
    parts = shown(train(objective="codex-s", data=tmp_path / "rows.csv", dry_run=True))
    assert "".join(parts) == "def f():\n    return 'a'<|endoftext|>"


@pytest.mark.slow
def test_template_arguments_are_saved_with_the_model_and_hold_in_sampling(train, chat_model, write_rows, tmp_path):
    (template := tmp_path / "moods.jinja").write_text("{{ mood | default('calm') }}" + WITH_CALLS.partition("}}")[2])
    data = write_rows("rows.jsonl", [{"messages": [USER, REPLY]}])
    settings = {"chat_template": template, "chat_template_kwargs": "{mood: merry}", "epochs": 1}
    out = train(objective="codex-s", model=chat_model, data=data, **settings).out
    assert AutoTokenizer.from_pretrained(out / "model").apply_chat_template([USER], tokenize=False).startswith("merry")
    for kwargs, opening in [(None, "merry"), ({"mood": "grim"}, "grim")]:
        codec = Sampler.load(out, codexlab.SamplingConfig(chat=True, chat_template_kwargs=kwargs)).codec
        assert codec.spell(ChatTemplate(codec).prompt("Add.")).startswith(opening)


def test_the_dry_run_prints_the_example(cli, chat_model, write_rows):
    data = write_rows("rows.jsonl", [{"prompt": "a\x1b:", "completion": "b"}])
    assert (
        "  | [masked]a:[/masked]b<|endoftext|>\n"
        in cli("train", "codex-s", "--model", chat_model, "--data", data, "--dry_run")[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"text": "a"}], "line 1: an example needs prompt and completion.*has: text"),
        ([{"prompt": "a", "completion": "b"}, {"prompt": "a", "completion": 3}], "line 2: 'completion' must be text"),
        ([{"messages": [{"role": "narrator", "content": "a"}]}], "line 1: a message's role"),
        ([{"messages": [{"role": "user", "content": [{"type": "image"}]}]}], "line 1: a message must hold text"),
        ([{"messages": [USER, REPLY | {"weight": 0.5}]}], "line 1: a message's weight must be 0 or 1"),
        ([{"messages": [USER, {"role": "function_call", "content": "f(1)"}]}], "line 1: a tool call must be JSON"),
        ([{"messages": [USER]}], "No example in .* can train codex-s.*no_reply"),
    ],
)
def test_bad_examples_are_named(train, write_rows, rows, message):
    with pytest.raises(codexlab.CodexlabError, match=message):
        train(objective="codex-s", data=write_rows("rows.jsonl", rows))


@pytest.mark.slow
def test_the_first_loss_of_conversations_is_that_of_the_replies(train, chat_model, write_rows, read_rows):
    chats = [[USER, REPLY | {"content": "a" + " + b" * size}] * size for size in (1, 2, 3)]
    data = write_rows("rows.jsonl", [{"messages": messages} for messages in chats])
    out = train(objective="codex-s", model=chat_model, data=data, validation__fraction=0).out
    model, tokenizer = AutoModelForCausalLM.from_pretrained(chat_model), AutoTokenizer.from_pretrained(chat_model)
    total = count = 0
    for messages in chats:
        encoded = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True, return_tensors="pt")
        labels = encoded["input_ids"].where(encoded["assistant_masks"] == 1, -100)
        total += model(encoded["input_ids"], labels=labels).loss.item() * (labels >= 0).sum().item()
        count += (labels >= 0).sum().item()
    (step,) = read_rows(out / "metrics.jsonl")
    assert (step["loss"], step["tokens"]) == (pytest.approx(total / count, rel=1e-5), count)


@pytest.mark.slow
def test_a_base_model_learns_to_chat_and_is_scored_through_its_new_template(train, humaneval, write_rows, tmp_path):
    problem = humaneval[23].to_row() | {"prompt": 'def strlen(string):\n    """Length."""\n'}
    problems = write_rows("problems.jsonl", [problem])
    settings = {
        "epochs": 60,
        "batch_size": 1,
        "optim__learning_rate": 2e-2,
        "validation__keep": "pass_at_k",
        "validation__patience": 9,
    }
    settings |= {"pass_at_k": {"problems": problems, "n": 1, "temperature": 0, "every_steps": 30, "max_new_tokens": 40}}
    trained = train(objective="codex-s", data=problems, chat=True, test_splits=True, **settings)
    assert (trained.counts["pass@1_before"], trained.counts["pass@1"]) == (0, 1)

    sampling = {"n": 1, "temperature": 0, "max_new_tokens": 40}
    config = codexlab.EvaluateConfig(k=(1,), **sampling)
    asked = codexlab.evaluate(trained.out, tmp_path / "asked", config, problems=problems).counts
    assert (asked["pass@1"], asked["finish_reasons"], asked["protocol"]["chat"]) == (1, {"eos": 1}, True)
    assert codexlab.grade(tmp_path / "asked", tmp_path / "graded", problems=problems).counts["pass@1"] == 1
    other = write_rows("other.jsonl", [problem | {"canonical_solution": "    return sum(1 for _ in string)\n"}])
    config = codexlab.FilterConfig(reruns=1, export_solutions=1, **sampling)
    solutions = codexlab.filter_problems(other, tmp_path / "filter", config, model=trained.out).out / "solutions.jsonl"
    assert codexlab.load_problems(solutions)[1].canonical_solution == "    return len(string)\n"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["sft", "chat"])
def test_an_export_trains_as_its_problems_do(train, chat_model, chains, tmp_path, form):
    exported = codexlab.export_problems(chains, tmp_path / "export", codexlab.ExportConfig(to=form)).out
    shared = {"objective": "codex-s", "model": chat_model, "dry_run": True, "validation__fraction": 0}
    direct, through = train(data=chains, chat=form == "chat", **shared), train(data=exported, **shared)
    assert through.counts["train_sequences"] == 24
    assert through.counts["tokens"] == pytest.approx(direct.counts["tokens"], abs=0 if form == "chat" else 48)


@pytest.mark.slow
def test_a_dataset_on_the_hub_gives_its_train_split(train, monkeypatch):
    asked = []
    splits = {"test": [{"prompt": "a", "completion": "t"}], "train": [{"prompt": "a:", "completion": "b"}]}
    monkeypatch.setattr("datasets.load_dataset", lambda *names, **_: asked.append(names) or splits)
    for name in ("me/examples:python", "hf:me/examples:python"):
        assert shown(train(objective="codex-s", data=name, dry_run=True)) == ["a:", "b<|endoftext|>"]
    assert set(asked) == {("me/examples", "python")}


@pytest.mark.slow
@given(
    sources=st.lists(st.tuples(st.integers(1, 20), st.integers(1, 9)), min_size=2, max_size=4), batch=st.integers(1, 9)
)
def test_a_mix_keeps_to_its_weights_and_to_whole_passes(sources, batch):
    sizes, weights = zip(*sources, strict=True)
    config = TrainConfig(data=tuple("abcd"[: len(sizes)]), weights=weights, model="m", batch_size=batch)
    order = Order([Split(size, size, None) for size in sizes], config)
    draws = [draw for step in range(1, order.steps + 1) for draw in order.batch(step)]
    for source, (size, weight) in enumerate(sources):
        own = [draw for draw in draws if draw.source == source]
        assert abs(len(own) - len(draws) * weight / sum(weights)) <= 1.5
        assert [draw.position for draw in own] == list(range(len(own)))
        assert len({draw.number for draw in own[:size]}) == len(own[:size])


@pytest.mark.slow
@given(size=st.integers(3, 40), seeds=st.lists(st.integers(0, 2), min_size=3, max_size=3))
def test_runs_that_follow_each_other_see_nothing_twice_whatever_their_seeds(size, seeds):
    seen, numbers = [Seen()], []
    for seed in seeds:
        config = TrainConfig(data="", model="m", batch_size=size // 3, tokens=size // 3, seed=seed)
        order = Order([Split(size, size, None)], config, seen)
        numbers += [draw.number for draw in order.batch(1)]
        seen = order.seen_after(1)
    assert len(set(numbers)) == len(numbers) == size // 3 * 3


@pytest.mark.slow
def test_general_code_is_mixed_into_examples_and_measured_apart(train, chains, packed):
    counts = train(objective="codex-s", data=[chains, packed], weights="3,1", context_length=256, epochs=0.5).counts
    mix = counts["mix"][str(packed)]
    assert (mix["share_of_sequences"], counts["passes_planned"]) == (0.25, 0.5)
    share = mix["share_of_target_tokens"]
    assert counts["heldout_loss"] == pytest.approx(
        (1 - share) * counts["heldout_loss_1"] + share * counts["heldout_loss_2"]
    )


@pytest.mark.slow
@given(texts=st.lists(st.text("ab é\n", min_size=1, max_size=30), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_rearranged_files_can_be_put_together_again(filling_codec, texts, seed):
    codec = filling_codec
    ids = [token for text in texts for token in (*codec.bos, *codec.encode(text), codec.eos)]
    window = Example(tuple(ids[:1]), tuple(ids[1:]))
    changed = fill_in_the_middle(window, codec, 1, random.Random(seed), 1000)
    sentinels, files, parts, part = find_sentinels(codec), [], collections.defaultdict(list), None
    for token in changed.context + changed.target:
        if token == sentinels.end:
            files.append(
                codec.decode_bytes(parts[sentinels.prefix] + parts[sentinels.middle] + parts[sentinels.suffix])
            )
            parts.clear()
        elif codec.token_bytes[token]:
            parts[part].append(token)
        else:
            part = token
    assert files == [codec.decode_bytes(codec.encode(text)) for text in texts]
    assert fill_in_the_middle(window, codec, 0, random.Random(seed), 1000) == window
    assert fill_in_the_middle(window, codec, 1, random.Random(seed), len(ids) - 1).tokens_read < len(ids)


@pytest.fixture(scope="module")
def filling_codec(any_codec):
    return with_sentinels(any_codec)


def test_a_tokenizers_own_sentinels_are_used(code_tokenizer):
    tokenizer = load_tokenizer(code_tokenizer)
    tokenizer.add_tokens(["<fim_prefix>", "<fim_middle>", "<fim_suffix>"], special_tokens=True)
    codec = Codec(tokenizer)
    assert with_sentinels(codec) is codec
    assert tokenizer.decode(encode_gap(codec, "a", "c").ids) == "<fim_prefix>a<fim_suffix>c<fim_middle>"


@pytest.mark.slow
def test_a_model_learns_to_fill_in_the_middle(train, packed, model_folder, tmp_path):
    with pytest.raises(codexlab.CodexlabError, match="fim_rate"):
        codexlab.sample(model_folder, tmp_path / "refused", problems="humaneval-infill", limit=1)
    first = train(data=packed, fim_rate=0.5, context_length=32, tokens=256)
    model = AutoModelForCausalLM.from_pretrained(first.out / "model")
    assert model.config.vocab_size == len(load_tokenizer(PackedTokens(packed).tokenizer)) + 3
    assert torch.pdist(model.get_input_embeddings().weight[-3:]).min() > 0  # they began alike
    second = train("second", model=first.out, data=packed, context_length=32, tokens=128)
    assert (first.counts["embeddings_added"], second.counts["embeddings_added"]) == (3, 0)
    config = codexlab.EvaluateConfig(n=1, max_new_tokens=4)
    assert (
        codexlab.evaluate(second.out, tmp_path / "eval", config, problems="humaneval-infill", limit=2).counts["samples"]
        == 2
    )

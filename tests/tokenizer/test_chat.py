import copy
import importlib.util
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.tokenizer.chat import PLAIN_TEMPLATE, CannotShow, ChatTemplate, set_template_defaults
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.tokenizer.messages import Conversation

RELEASED = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
TURNS = [("system", "Be brief."), ("user", "One?"), ("assistant", "x = 1"), ("user", "Two?"), ("assistant", "x = 2")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
# Like Llama 3's, it trims; like Qwen3's, it writes the last reply otherwise than the earlier ones.
UNSTABLE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if loop.last and m.role == 'assistant' %}<think></think>"
    "{% endif %}{{ m.content | trim }}{% for call in m.tool_calls or [] %}call {{ call.function.name }}{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def with_template(codec, template):
    tokenizer = copy.deepcopy(codec.tokenizer)
    tokenizer.chat_template = template
    return Codec(tokenizer)


def learnt(codec, conversation):
    return [codec.spell(ids) for sequence in ChatTemplate(codec).encode(conversation) for ids in sequence.parts[1::2]]


def test_the_ids_are_transformers_and_every_reply_is_learnt_with_its_end(chat_codec):
    tokenizer, template = chat_codec.tokenizer, ChatTemplate(chat_codec)
    (sequence,) = template.encode(Conversation(MESSAGES))
    ids = [token for part in sequence.parts for token in part]
    assert ids == tokenizer.apply_chat_template(MESSAGES)["input_ids"][:-1]  # all but the last newline
    assert learnt(chat_codec, Conversation(MESSAGES)) == ["x = 1<|im_end|>", "x = 2<|im_end|>"]
    assert learnt(chat_codec, Conversation(MESSAGES, first_learnt=4)) == ["x = 2<|im_end|>"]
    asked = tokenizer.apply_chat_template(MESSAGES[1:2], add_generation_prompt=True)["input_ids"]
    assert list(template.prompt("One?")) == asked
    assert template.end_of_turn == tokenizer.convert_tokens_to_ids("<|im_end|>") != chat_codec.eos


def test_a_template_that_trims_rewrites_turns_and_calls_tools(chat_codec):
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look"}}]}
    messages = [MESSAGES[1], call, MESSAGES[3], {"role": "assistant", "content": "\n Two? "}]
    assert learnt(with_template(chat_codec, UNSTABLE), Conversation(messages)) == [
        "<think></think>call look<|im_end|>",
        "<think></think>Two?<|im_end|>",
    ]


def test_the_plain_template_and_one_with_no_end_teach_the_model_to_stop(any_codec):
    end = any_codec.tokenizer.eos_token
    assert learnt(with_template(any_codec, PLAIN_TEMPLATE), Conversation(MESSAGES)) == [f"x = 1{end}", f"x = 2{end}"]
    turns = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n\n{% endfor %}"
    endless = with_template(any_codec, turns + "{% if add_generation_prompt %}assistant:\n{% endif %}")
    assert learnt(endless, Conversation(MESSAGES)) == [f"x = 1{end}", f"x = 2{end}"]


@given(
    st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "<|endoftext|>", "é", "x", "(", "assistant"]), min_size=1)
)
def test_a_special_tokens_text_in_a_message_stays_text(chat_codec, pieces):
    text = "".join(pieces)
    messages = [{"role": role, "content": text} for role in ("user", "assistant")]
    (sequence,) = ChatTemplate(chat_codec).encode(Conversation(messages))
    prompt, reply = sequence.parts
    assert chat_codec.decode_bytes(reply).decode() == text
    assert sum(not chat_codec.token_bytes[token] for token in prompt + reply) == 4


def test_a_refusal_by_the_template_and_a_missing_template_are_named(codec):
    strict = with_template(codec, "{{ raise_exception('roles must alternate') }}")
    with pytest.raises(codexlab.CodexlabError, match="roles must alternate"):
        ChatTemplate(strict).prompt("a")
    with pytest.raises(codexlab.CodexlabError, match="has no chat template"):
        ChatTemplate(codec)


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


PARAMETERS = {"type": "object", "properties": {"path": {"type": "string", "description": "Where."}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Look.", "parameters": PARAMETERS}}]
CALL = {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": {"path": "a.py"}}}
RESULT = {"role": "tool", "content": "Result", "tool_call_id": "call00001", "name": "look"}
PLAIN = Conversation([user("Ask1"), assistant("Answer1"), user("Ask2"), assistant("Answer2")])
REASONED = Conversation(
    [
        user("Ask1"),
        assistant("Answer1", reasoning_content="Thought1"),
        user("Ask2"),
        assistant("<think>\nThought2\n</think>\n\nAnswer2"),
    ]
)
CALLING = Conversation([user("Ask1"), assistant("", tool_calls=[CALL]), RESULT, assistant("Answer2")], TOOLS)


@pytest.fixture
def released(code_tokenizer):
    """A template that TRL ships, with a tokenizer that has its markers as tokens."""

    def load(name):
        tokenizer = load_tokenizer(code_tokenizer)
        tokenizer.bos_token = tokenizer.eos_token
        tokenizer.chat_template = (RELEASED / f"{name}.jinja").read_text()
        markers = r"<[|\uff5c][\w\u2581]+[|\uff5c]?>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</assistant>|</s>"
        tokenizer.add_tokens(sorted(set(re.findall(markers, tokenizer.chat_template))), special_tokens=True)
        tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
        return Codec(tokenizer)

    return load


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED.glob("*.jinja") if "_training" not in path.stem))
def test_each_reply_is_learnt_after_the_prompt_that_sampling_gives_it(released, name):
    codec = released(name)
    template = ChatTemplate(codec)
    for conversation in (PLAIN, REASONED, CALLING):
        try:
            sequences = list(template.encode(conversation))
        except (CannotShow, codexlab.CodexlabError):
            assert conversation is CALLING
            continue
        prompts, replies = [], []
        for sequence in sequences:
            texts = list(map(codec.spell, sequence.parts))
            prompts += ["".join(texts[:end]) for end in range(1, len(texts), 2)]
            replies += texts[1::2]
            assert all(ids[-1] in codec.special_tokens for ids in sequence.parts[1::2])
        assert len(replies) == 2 and "Answer2" in replies[1] and "Ask" not in "".join(replies)
        assert ("look" if conversation is CALLING else "Answer1") in replies[0]
        if conversation is REASONED:
            is_counted = all("reasoning" in sequence.left_out for sequence in sequences)
            assert is_counted or ("Thought1" in replies[0] and "Thought2" in replies[1])
        if conversation is not CALLING:
            assert sequences[0].parts[0] == template.prompt("Ask1")
        if conversation is not REASONED and not re.match("idefics|llava|smolvlm|deepseekv3", name):  # other forms
            options = {"tools": conversation.tools, "add_generation_prompt": True, "tokenize": False}
            asked = [codec.tokenizer.apply_chat_template(conversation.messages[:turn], **options) for turn in (1, 3)]
            assert prompts == asked


@pytest.mark.parametrize(
    ("name", "conversation", "replies"),
    [
        ("qwen3", PLAIN, [f"<think>\n\n</think>\n\nAnswer{n}<|im_end|>" for n in (1, 2)]),
        ("qwen3", REASONED, [f"<think>\nThought{n}\n</think>\n\nAnswer{n}<|im_end|>" for n in (1, 2)]),
        ("qwen3_5_think", PLAIN, [f"\n</think>\n\nAnswer{n}<|im_end|>" for n in (1, 2)]),
        ("qwen2_5", REASONED, [f"<think>\nThought{n}\n</think>\n\nAnswer{n}<|im_end|>" for n in (1, 2)]),
        ("gemma4", REASONED, [f"<|channel>thought\nThought{n}\n<channel|>Answer{n}<turn|>" for n in (1, 2)]),
        ("phi3", PLAIN, ["Answer1<|end|>", "Answer2<|end|>"]),
        ("glm4moe", PLAIN, [f"\n<think></think>\nAnswer{n}<|user|>" for n in (1, 2)]),
        (
            "gptoss",
            CALLING,
            [
                ' to=functions.look<|channel|>commentary json<|message|>{"path": "a.py"}<|call|>',
                "<|channel|>final<|message|>Answer2<|return|>",
            ],
        ),
        (
            "qwen3",
            Conversation([user("Ask"), assistant('text.split("</think>")[0]')]),
            ['<think>\n\n</think>\n\ntext.split("</think>")[0]<|im_end|>'],
        ),
    ],
)
def test_what_a_released_template_has_the_model_write(released, name, conversation, replies):
    assert learnt(released(name), conversation) == replies


def test_what_a_template_cannot_show_is_told(released):
    with pytest.raises(CannotShow, match="tool_call"):
        learnt(released("smollm2"), CALLING)
    two_calls = Conversation([user("Ask"), assistant("", tool_calls=[CALL, CALL])], TOOLS)
    with pytest.raises(CannotShow, match="tool_call"):
        learnt(released("gptoss"), two_calls)  # it writes only the first
    for name, conversation, kind in [
        ("smollm2", Conversation(PLAIN.messages, TOOLS), "tools"),
        ("llama3_1", Conversation([user("Ask"), assistant("First.", tool_calls=[CALL])], TOOLS), "text_beside_calls"),
    ]:
        assert next(ChatTemplate(released(name)).encode(conversation)).left_out == {kind}


def test_template_arguments_become_the_templates_own_defaults(released):
    codec = released("qwen3")
    set_template_defaults(codec, {"enable_thinking": False})
    assert codec.spell(ChatTemplate(codec).prompt("Ask")).endswith("assistant\n<think>\n\n</think>\n\n")
    assert learnt(codec, PLAIN) == ["Answer1<|im_end|>", "Answer2<|im_end|>"]
    of_one_row = Conversation(REASONED.messages[:2], template_kwargs={"enable_thinking": True})
    assert learnt(codec, of_one_row) == ["<think>\nThought1\n</think>\n\nAnswer1<|im_end|>"]
    set_template_defaults(codec, {"enable_thinking": True})
    assert codec.spell(ChatTemplate(codec).prompt("Ask")).endswith("assistant\n")
    with pytest.raises(codexlab.CodexlabError, match="'enable_thinkin', which this chat template never reads"):
        set_template_defaults(codec, {"enable_thinkin": False})


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "gptoss", "gemma4", "mistral_large_4"])
@pytest.mark.parametrize("is_agent", [False, True])
def test_a_long_chat_gives_what_rendering_every_turn_whole_would(released, monkeypatch, name, is_agent):
    turns = [assistant("", tool_calls=[CALL]), RESULT] if is_agent else [assistant("Answer"), user("Ask")]
    conversation = Conversation([MESSAGES[0], user("Ask"), *turns * 12, assistant("Done")], TOOLS)
    template = ChatTemplate(released(name))
    abridged = list(template.encode(conversation))
    monkeypatch.setattr("codexlab.tokenizer.chat._TURNS_RENDERED_WHOLE", 99)
    assert abridged == list(template.encode(conversation))


def test_the_work_for_a_chat_is_linear_in_its_turns(released, monkeypatch):
    codec = released("qwen2_5")
    rendered, render = [], codec.tokenizer.apply_chat_template
    monkeypatch.setattr(
        codec.tokenizer,
        "apply_chat_template",
        lambda messages, **options: rendered.append(len(messages)) or render(messages, **options),
    )
    (sequence,) = ChatTemplate(codec).encode(Conversation([user("Ask"), assistant("Answer")] * 600))
    assert len(sequence.parts) == 1200 and sum(rendered) < 5 * 1200

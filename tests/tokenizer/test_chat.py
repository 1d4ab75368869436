import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.problems.prompts import Example
from codexlab.tokenizer.chat import PLAIN_TEMPLATE, ChatTemplate, Conversation
from codexlab.tokenizer.codec import Codec

TURNS = [("system", "Be brief."), ("user", "One?"), ("assistant", "x = 1"), ("user", "Two?"), ("assistant", "x = 2")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
# Like Llama 3's, it trims; like Qwen3's, it writes the last reply otherwise than the earlier ones.
UNSTABLE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if loop.last and m.role == 'assistant' %}<think></think>"
    "{% endif %}{{ m.content | trim }}{% for call in m.tool_calls or [] %}call {{ call.function.name }}{% endfor %}"
    "<|im_end|>\n{% endfor %}"
)


def with_template(codec, template):
    tokenizer = copy.deepcopy(codec.tokenizer)
    tokenizer.chat_template = template
    return Codec(tokenizer)


def learnt(codec, conversation):
    example = Example.where(*ChatTemplate(codec).encode(conversation))
    return [codec.tokenizer.decode(ids) for ids in example.parts()[1::2]]


def test_the_ids_are_transformers_and_every_reply_is_learnt_with_its_end(chat_codec):
    tokenizer, template = chat_codec.tokenizer, ChatTemplate(chat_codec)
    ids, _ = template.encode(Conversation(MESSAGES))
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
        "call look<|im_end|>",
        "Two?<|im_end|>",
    ]


def test_the_plain_template_and_one_with_no_end_teach_the_model_to_stop(any_codec):
    end = any_codec.tokenizer.eos_token
    assert learnt(with_template(any_codec, PLAIN_TEMPLATE), Conversation(MESSAGES)) == [f"x = 1{end}", f"x = 2{end}"]
    endless = with_template(any_codec, "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n\n{% endfor %}")
    assert learnt(endless, Conversation(MESSAGES))[-1] == f"x = 2{end}"


@given(
    st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "<|endoftext|>", "é", "x", "(", "assistant"]), min_size=1)
)
def test_a_special_tokens_text_in_a_message_stays_text(chat_codec, pieces):
    text = "".join(pieces)
    messages = [{"role": role, "content": text} for role in ("user", "assistant")]
    example = Example.where(*ChatTemplate(chat_codec).encode(Conversation(messages)))
    assert chat_codec.decode_bytes(example.target).decode() == text
    assert sum(not chat_codec.token_bytes[token] for token in example.context + example.target) == 4


def test_a_refusal_by_the_template_and_a_missing_template_are_named(codec):
    strict = with_template(codec, "{{ raise_exception('roles must alternate') }}")
    with pytest.raises(codexlab.CodexlabError, match="roles must alternate"):
        ChatTemplate(strict).prompt("a")
    with pytest.raises(codexlab.CodexlabError, match="has no chat template"):
        ChatTemplate(codec)

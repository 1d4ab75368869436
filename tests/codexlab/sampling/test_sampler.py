import collections
import functools

import pytest
import torch
from transformers import TopPLogitsWarper

from codexlab import SamplingConfig
from codexlab.problems.problem import PAPER_STOPS
from codexlab.problems.prompts import encode_prompt
from codexlab.sampling import sampler
from codexlab.sampling.decoder import Decoder, PlainDecoder, PlannedStep, Prefix
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.sampling.scheduler import Scheduler, SchedulerLimits
from codexlab.sampling.shared_prefix import SharedPrefixDecoder

ARCHITECTURES = ["gpt2", "llama", "gpt_neo", "mistral", "gemma2", "gpt_oss", "bloom"]
PROMPTS = ["def f(x):\n", 'import os\n\n\ndef longer_name(a, b):\n    """Add."""\n', "x"]


def complete(model, codec, prompts=PROMPTS, stops=(), **settings):
    config = SamplingConfig(**settings)
    return list(
        Sampler(model, codec, config).complete([Request(text, text, stops, range(config.n)) for text in prompts])
    )


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "mamba"])
def test_greedy_output_equals_transformers(tiny_model, codec, architecture):
    model = tiny_model(architecture, codec)
    for text, completions in zip(PROMPTS, complete(model, codec, n=2, temperature=0, max_new_tokens=20), strict=True):
        prompt = encode_prompt(codec, text)

        def allowed(_, ids, prompt=prompt):
            unhealed = prompt.healing[len(codec.decode_bytes(ids[len(prompt.ids) :].tolist())) :]
            return codec.tokens_compatible_with(unhealed) if unhealed else list(range(len(codec.token_bytes)))

        ids = torch.tensor([prompt.ids])
        generated = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=20,
            prefix_allowed_tokens_fn=allowed,
            pad_token_id=codec.eos,
        )
        expected = codec.decode_bytes(generated[0].tolist()).decode(errors="replace")
        assert [text + each.completion for each in completions] == [expected] * 2


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("memory_gb", [None, 1e-4])
def test_logprobs_equal_a_teacher_forced_pass(tiny_model, codec, architecture, memory_gb, monkeypatch):
    model = tiny_model(architecture, codec)
    stepped = {}  # the logits that each history was given
    for decoder in (PlainDecoder, SharedPrefixDecoder):

        def plan(self, *arguments, plan=decoder.plan):
            planned = plan(self, *arguments)

            def run():
                logits = planned.run()
                for branch, row in zip(planned.branches, logits.clone(), strict=True):
                    stepped[branch.prefix.ids, branch.tokens] = row
                return logits

            return planned._replace(run=run)

        monkeypatch.setattr(decoder, "plan", plan)

    @functools.cache
    @torch.no_grad()
    def forced(prefix, tokens):
        """The log-probability of the tokens, and of each token that may follow them."""
        logprobs = model(torch.tensor([prefix + tokens])).logits[0, len(prefix) - 1 :].log_softmax(dim=1)
        return logprobs[range(len(tokens)), tokens].sum(), logprobs[-1]

    # Low temperature and common stops make branches fork late and end at different times.
    groups = complete(model, codec, stops=("a", "s"), n=9, temperature=0.4, max_new_tokens=12, memory_gb=memory_gb)
    lengths = {each.num_tokens for group in groups for each in group}
    assert [*map(len, groups)] == [9] * 3 and len(lengths) > (1 if architecture == "gemma2" else 2)
    for history, logits in stepped.items():
        torch.testing.assert_close(logits.log_softmax(dim=0), forced(*history)[1], atol=1e-4, rtol=0)
    for text, group in zip(PROMPTS, groups, strict=True):
        prompt = encode_prompt(codec, text)
        for each in group:
            assert each.mean_logprob == each.sum_logprob / each.num_tokens
            histories = [(), *(tokens for prefix, tokens in stepped if prefix == prompt.ids)]
            drawn = [
                codec.decode_bytes([*tokens, last])[len(prompt.healing) :].decode(errors="replace")
                for tokens in histories
                if len(tokens) == each.num_tokens - 1
                for last in ((sum(forced(prompt.ids, tokens)) - each.sum_logprob).abs() < 3e-4).nonzero().flatten()
            ]
            assert any(whole.startswith(each.completion) for whole in drawn)


def test_a_sample_depends_on_its_seed_and_number_alone(tiny_model, codec):
    model = tiny_model("llama", codec)

    def texts(prompts=PROMPTS, **settings):
        groups = complete(model, codec, prompts, max_new_tokens=10, **settings)
        return [[each.completion for each in group] for group in groups]

    first = texts(n=4)
    assert first == texts(n=4, memory_gb=1e-9) == [group[:4] for group in texts(n=9)]
    assert first[1:] == texts(PROMPTS[1:], n=4)
    assert first != texts(n=4, seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.2, 0.5, 1.0])
def test_forks_that_wait_for_a_row_come_out_the_same(tiny_model, codec, temperature):
    settings = {"stops": ("a", "s"), "n": 30, "temperature": temperature, "max_new_tokens": 16}
    roomy, *cramped = (
        [
            each.completion
            for group in complete(tiny_model("llama", codec), codec, memory_gb=gb, **settings)
            for each in group
        ]
        for gb in (None, 5e-5, 1e-4, 2e-4)
    )
    assert cramped == [roomy] * 3


@pytest.mark.slow
@pytest.mark.parametrize("memory_gb", [None, 2e-4, 5e-4])
def test_two_halves_that_take_turns_draw_the_same_samples(tiny_model, codec, monkeypatch, memory_gb):
    def texts():
        settings = {"stops": ("a", "s"), "n": 30, "temperature": 1, "max_new_tokens": 16, "memory_gb": memory_gb}
        groups = complete(tiny_model("llama", codec), codec, **settings)
        return [[sample.completion for sample in group] for group in groups]

    expected, in_flight, plan = texts(), [], SharedPrefixDecoder.plan

    def watched(self, branches, most, others=()):
        in_flight.append(len(others))
        return plan(self, branches, most, others)

    monkeypatch.setattr(SharedPrefixDecoder, "plan", watched)
    monkeypatch.setitem(sampler._FEWEST_ROWS_TO_HALVE, "cpu", 4)
    assert texts() == expected
    assert sum(map(bool, in_flight)) > 10


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_thousand_samples_take_no_more_rows_than_a_hundred(tiny_model, codec, architecture):
    def most_rows(n):
        model, rows = tiny_model(architecture, codec), []
        model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: rows.append(len(ids[0])))
        assert len(complete(model, codec, PROMPTS[:1], n=n, temperature=2, max_new_tokens=6)[0]) == n
        return max(rows)

    assert 90 < most_rows(100) <= most_rows(1000) <= 100


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "bloom"])
def test_pairs_of_tokens_follow_the_models_nucleus(tiny_model, codec, architecture):
    model, count = tiny_model(architecture, codec, initializer_range=0.8), 3000

    @torch.no_grad()
    def nucleus(ids):
        """Each token with its chance of being drawn, and its log-probability."""
        logits = model(torch.tensor([ids])).logits[:, -1]
        weights = TopPLogitsWarper(0.9)(None, logits / 1.3)[0].softmax(dim=0)
        logprobs = logits[0].log_softmax(dim=0)
        return [(token, float(weights[token]), float(logprobs[token])) for token in weights.nonzero()[:, 0].tolist()]

    expected, by_text = {}, collections.defaultdict(dict)
    for first, p, first_logprob in nucleus([codec.eos]):
        for second, q, second_logprob in nucleus([codec.eos, first]) if first != codec.eos else ():
            expected[first, second] = count * p * q
            text = codec.decode_bytes([first, second]).decode(errors="replace")
            by_text[text][first, second] = first_logprob + second_logprob
    pairs = collections.Counter()
    for each in complete(model, codec, [""], n=count, temperature=1.3, top_p=0.9, max_new_tokens=2)[0]:
        if each.num_tokens == 2:  # the text and its log-probability tell the pair, which must be in the nucleus
            error, pair = min((abs(value - each.sum_logprob), pair) for pair, value in by_text[each.completion].items())
            assert error < 1e-3
            pairs[pair] += 1
    common = [pair for pair, value in expected.items() if value >= 5]
    assert len(common) > 15
    chi_square = sum((pairs[pair] - expected[pair]) ** 2 / expected[pair] for pair in common)
    assert chi_square < len(common) + 4 * (2 * len(common)) ** 0.5


class Script(Decoder):
    """A decoder that writes the given tokens."""

    def __init__(self, codec, tokens):
        self.rows = torch.eye(len(codec.token_bytes))[tokens] * 100

    def prefill(self, ids):
        return Prefix(ids, self.rows[:1], None)

    def plan(self, branches, most, in_flight=()):
        return PlannedStep(list(branches), lambda: self.rows[[len(branch.tokens) for branch in branches]])


def scripted(codec, prompt, continuation, context=1000, **settings):
    encoded = encode_prompt(codec, prompt)
    tokens = [*codec.bos, *codec.encode(prompt + continuation), codec.eos][len(encoded.ids) :]
    config = SamplingConfig(n=1, temperature=0, **settings)
    scheduler = Scheduler(Script(codec, tokens), codec, {codec.eos}, config, SchedulerLimits(4, 4, 1000, context))
    return next(scheduler.run([Request("t", prompt, PAPER_STOPS, range(1))], lambda finished: None))[0]


@pytest.mark.parametrize(
    ("continuation", "completion", "reason"),
    [
        ("    return ' '.join(a) , 'é中🙂'\n", "    return ' '.join(a) , 'é中🙂'\n", "eos"),
        ("    pass\n\nprint(1)\ndef g(): pass", "    pass\n", "stop"),
        ("    if x: pass\n    # note\nclass A: pass", "    if x: pass\n    # note", "stop"),
        ("# first\n    pass\n#", "# first\n    pass", "stop"),
    ],
)
def test_text_survives_and_is_cut_at_the_first_stop(any_codec, continuation, completion, reason):
    result = scripted(any_codec, "import a\ndef f(x):\n", continuation)
    assert (result.completion, result.finish_reason) == (completion, reason)


def test_the_budget_counts_new_tokens_within_the_context(codec):
    prompt, body = "def f(x):\n" * 20, "    return 1" + " + 1" * 50
    length = len(encode_prompt(codec, prompt).ids)
    assert scripted(codec, prompt, body, max_new_tokens=7).num_tokens == 7
    assert scripted(codec, prompt, body, context=length + 3).num_tokens == 3
    assert scripted(codec, prompt, body, context=length).finish_reason == "prompt_too_long"


def test_every_end_of_text_id_stops_a_sample(tiny_model, codec):
    model = tiny_model("gpt2", codec)
    model.generation_config.eos_token_id = [i for i, text in enumerate(codec.token_bytes) if b"e" in text]
    (completions,) = complete(model, codec, PROMPTS[:1], n=20, temperature=2)
    assert {each.finish_reason for each in completions} == {"eos"}
    assert not any("e" in each.completion for each in completions)

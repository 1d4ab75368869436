"""Tiny tokenizers, models and data, all made on the spot: no test needs the network or outside files."""

import contextlib
import functools
import gc
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and their models are tiny
if not shutil.which("nvidia-smi"):  # Triton reads this as it is imported, by whichever library comes first
    os.environ["TRITON_INTERPRET"] = "1"

import hypothesis
import pytest

import codexlab
from codexlab.cli import main
from codexlab.io import retries
from codexlab.problems.sets import load_problem_set
from codexlab.settings.loading import PACKAGED
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

hypothesis.settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")
gc.set_threshold(50_000)  # each full collection walks all of torch and transformers
MODEL_LIBRARIES = ("torch", "transformers", "trl")
LONGEST_FILES = ("test_recipes.py", "test_back_ends.py", "test_executors.py", "test_training.py", "test_stage.py")


def pytest_collection_modifyitems(items):
    """The long files start first, so that neither worker is left to finish alone."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """.ci/newest-python installs no library of models."""
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if os.environ.get("CODEXLAB_WITHOUT_MODELS") and error.name in MODEL_LIBRARIES:
            pytest.skip(f"it needs {error.name}")
        raise


pytest_runtest_call = pytest_runtest_setup


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """No test reads or fills the user's own cache of environments."""
    os.environ["CODEXLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def write_rows(tmp_path):
    def write(name, rows):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture(scope="session")
def read_rows():
    return lambda path: [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture(scope="session")
def snapshot():
    """A folder's files with their bytes."""
    return lambda root: {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def tiny_project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    docstring = "That of a cube with this side.\n\n    >>> volume(2)\n    8\n    "
    (folder / "cube.py").write_text(f'def volume(side):\n    """{docstring}"""\n    return side**3\n')
    return folder


@pytest.fixture
def serve_index(monkeypatch):
    """Serves a folder on loopback and gives its URL, with no index or proxy variable of the machine's set."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if status := serve.fault(self.command, self.path):
                return self.send_error(status)
            return super().send_head()

        def log_message(self, *_):
            pass

    def serve(root):
        handler = functools.partial(Handler, directory=root)
        server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    serve.fault = lambda method, path: None  # a test may put here what status a request fails with
    monkeypatch.setattr(retries, "PAUSES", (0, 0))
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    with contextlib.ExitStack() as cleanup:
        yield serve


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out, captured.err

    return run


@pytest.fixture(scope="session")
def launch():
    """`accelerate launch` with two CPU processes on loopback."""

    def run(*arguments, config="two-cpus"):
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            address = ["--main_process_ip=127.0.0.1", f"--main_process_port={placeholder.getsockname()[1]}"]
        command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes=2", *address]
        command += ["--config_file", str(PACKAGED / "accelerate" / f"{config}.yaml")]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.run([*command, *map(str, arguments)], env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="session")
def llama_cpp():
    if not shutil.which("llama-server"):
        assert not os.environ.get("CODEXLAB_REQUIRE_LLAMA_SERVER"), "llama-server is not on PATH"
        pytest.skip("llama-server is not on PATH")


@pytest.fixture(scope="session")
def operations():
    """`with operations() as seen` lists the tensor operations; `seen.waits` are those where a host awaits a GPU."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    waiting = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal", "_unique2", "bincount"}

    class Operations(TorchDispatchMode):
        def __enter__(self):
            self.names, self.waits = [], []
            return super().__enter__()

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            self.names.append(name := function.overloadpacket.__name__)
            indices = arguments[1] if name in ("index", "index_put", "index_put_") else []
            if name in waiting or any(getattr(each, "dtype", None) == torch.bool for each in indices):
                self.waits.append(name)
            return function(*arguments, **options or {})

    return Operations


@pytest.fixture(scope="session")
def humaneval():
    return load_problem_set("humaneval").problems


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folders = [Path(sysconfig.get_path("stdlib"), name) for name in ("json", "email/mime", "concurrent")]
    config = codexlab.CorpusConfig(heldout_fraction=0.3)
    return codexlab.build_corpus(folders, tmp_path_factory.mktemp("corpus"), config).out


@pytest.fixture(scope="session")
def code_tokenizer(corpus, tmp_path_factory):
    """Byte-level. Like SmolLM2's, it joins a newline to the indentation after it."""
    return codexlab.train_tokenizer(
        corpus, tmp_path_factory.mktemp("bpe"), codexlab.VocabularyConfig(vocab_size=600)
    ).out


@pytest.fixture(scope="session")
def text_tokenizer(tmp_path_factory):
    """Byte-level. Like GPT-2's, it has no whitespace runs. Its pad token lies outside the BPE vocabulary."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers
    from transformers import GPT2Tokenizer

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    backend.train_from_iterator(["we return the value if it is in def of self"] * 5, trainer)
    model = json.loads(backend.to_str())["model"]
    tokenizer = GPT2Tokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]], pad_token="<pad>")
    folder = tmp_path_factory.mktemp("text")
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def sentencepiece_tokenizer(tmp_path_factory):
    """As Llama 2's: a BOS, a space before the text, and byte fallback."""
    from transformers import LlamaTokenizer

    merges = [("▁", "r"), ("▁r", "e"), ("▁", "x"), ("i", "f"), ("▁", "if"), ('"', '"'), ('""', '"')]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    pieces += [*map(chr, range(33, 127)), *map("".join, merges)]
    tokenizer = LlamaTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, merges=merges, add_bos_token=True)
    folder = tmp_path_factory.mktemp("sentencepiece")
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session", params=["code_tokenizer", "text_tokenizer", "sentencepiece_tokenizer"])
def any_tokenizer(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def any_codec(any_tokenizer):
    return Codec(load_tokenizer(any_tokenizer))


@pytest.fixture(scope="session")
def codec(code_tokenizer):
    return Codec(load_tokenizer(code_tokenizer))


@pytest.fixture(params=["with a C compiler", "without one"])
def any_compiler(request, monkeypatch):
    from codexlab.models.kernels import c_compiler

    if request.param == "without one":
        monkeypatch.setenv("CC", "no-such-compiler")
        monkeypatch.setattr(c_compiler, "compiled", functools.cache(c_compiler.compiled.__wrapped__))
    elif not c_compiler.compiled("softmax_sums", BLOCK=256):
        assert not shutil.which("cc")
        pytest.skip("there is no C compiler")


@pytest.fixture(scope="session")
def tiny_model():
    """Weights are large, so that the logits depend strongly on the context."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    grouped = {"intermediate_size": 48, "num_key_value_heads": 2}
    particular = {
        "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
        "llama": grouped,
        "mistral": grouped | {"sliding_window": 8},
        "gemma2": grouped | {"sliding_window": 8, "head_dim": 8, "attn_logit_softcapping": 0.5},
        "gpt_oss": grouped | {"sliding_window": 8, "head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
        "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    }

    def make(architecture, codec, **options):
        settings = {
            "vocab_size": len(codec.token_bytes),
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "max_position_embeddings": 512,
            "initializer_range": 0.3,
            "bos_token_id": codec.eos,
            "eos_token_id": codec.eos,
        }
        torch.manual_seed(0)
        config = AutoConfig.for_model(architecture, **settings | particular.get(architecture, {}) | options)
        return AutoModelForCausalLM.from_config(config).eval()

    return make


@pytest.fixture(scope="session")
def model_folder(tiny_model, codec, tmp_path_factory):
    from codexlab.models.loading import save_model

    folder = tmp_path_factory.mktemp("model")
    save_model(tiny_model("gpt2", codec, initializer_range=0.05), codec, folder)
    return folder


@pytest.fixture(scope="session")
def chat_codec(code_tokenizer):
    """ChatML, whose turns end with another token than a text does."""
    tokenizer = load_tokenizer(code_tokenizer)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content + '<|im_end|>' }}{% endgeneration %}{% else %}{{ m.content + '<|im_end|>' }}{% endif %}"
        "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )
    return Codec(tokenizer)


@pytest.fixture(scope="session")
def chat_model(tiny_model, chat_codec, tmp_path_factory):
    from codexlab.models.loading import save_model

    folder = tmp_path_factory.mktemp("chat")
    save_model(tiny_model("llama", chat_codec, initializer_range=0.05), chat_codec, folder)
    return folder


@pytest.fixture(scope="session")
def packed(corpus, code_tokenizer, tmp_path_factory):
    return codexlab.pack_corpus(corpus, tmp_path_factory.mktemp("packed"), tokenizer=code_tokenizer).out


@pytest.fixture(scope="session")
def chains(tmp_path_factory):
    return codexlab.make_chains(tmp_path_factory.mktemp("chains"), codexlab.ChainsConfig(count=24)).out

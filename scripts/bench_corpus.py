"""Time `codexlab corpus build` beside a datatrove pipeline with the same rules and MinHash, on the same cores.

    pip install --upgrade pip && pip install --group bench
    python scripts/bench_corpus.py FOLDER...            the .py files there; give at least 200 MB
    python scripts/bench_corpus.py FOLDER... --growth   time and memory at one and at ten times the input

Both read the same JSON Lines files and write Parquet. datatrove calls codexlab's own filter function, and hashes the
same tokens with xxHash in as many bands. It is spared the decontamination, the redaction and the split.
"""

import argparse
import contextlib
import json
import os
import re
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from codexlab.data_pipeline.corpus import minhash
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.filters import rejection
from codexlab.data_pipeline.sources.documents import Document, ReadOptions
from codexlab.data_pipeline.sources.planning import part_documents, plan_shards

TOKEN = re.compile(r"(?m)^[ \t]+(?=\S)|\w+|\S")
PEER_TASKS = 8  # for each worker


def read_documents(sources: list[str]) -> Iterator[Document]:
    options = ReadOptions(max_file_bytes=4 * 10**6, wants_license=False, part_bytes=10**7)
    for shard in plan_shards(sources, options):
        for part in shard:
            yield from part_documents(part)


def write_input(sources: list[str], folder: Path, files: int, copies: int = 1) -> int:
    """Write the sources as JSON Lines files, and return the bytes of text.

    Each further copy has its letters rotated, so that it is as much work and duplicates nothing.
    """
    folder.mkdir()
    letters = string.ascii_lowercase
    size = 0
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context((folder / f"{number:03d}.jsonl").open("w")) for number in range(files)]
        for copy in range(copies):
            rotation = str.maketrans(letters, letters[copy:] + letters[:copy])
            for number, document in enumerate(read_documents(sources)):
                row = {
                    "content": document.content.translate(rotation),
                    "repo_name": f"{document.repo} {copy}",
                    "path": document.path,
                }
                outputs[number % files].write(json.dumps(row) + "\n")
                size += len(document.content.encode())
    return size


def datatrove_pipeline(source: str, out: str, workers: int) -> None:
    import xxhash
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup
    from datatrove.pipeline.filters import LambdaFilter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import ParquetWriter
    from datatrove.utils.text import TextNormConfig
    from datatrove.utils.word_tokenizers import WordTokenizer

    class CodeTokens(WordTokenizer):
        word_tokenize = sent_tokenize = span_tokenize = staticmethod(TOKEN.findall)

    rules = CorpusConfig()
    bands = minhash.bands(rules.near_duplicate_jaccard)
    no_normalisation = TextNormConfig(*[False] * 7)
    config = dedup.MinhashConfig(minhash.RUN_LENGTH, len(bands), bands[0].stop, norm_config=no_normalisation)
    signing = dedup.MinhashDedupSignature(f"{out}/signatures", config, CodeTokens())
    signing._hash_func = lambda text: xxhash.xxh64_intdigest(text.encode())  # its own fails with xxhash 4
    reader = JsonlReader(source, text_key="content")
    filters = LambdaFilter(lambda document: not rejection(document.text, rules))
    deduplication = dedup.MinhashDedupFilter(f"{out}/removed")
    writer = ParquetWriter(f"{out}/train", compression="zstd")
    # Each stage is a pipeline and its number of tasks.
    stages = [
        ([reader, filters, signing], PEER_TASKS * workers),
        ([dedup.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)], len(bands)),
        ([dedup.MinhashDedupCluster(f"{out}/buckets", f"{out}/removed", config)], 1),
        ([reader, filters, deduplication, writer], PEER_TASKS * workers),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks, workers, f"{out}/logs/{number}", start_method="fork").run()


def measure(command: list[str], out: Path, size: int) -> dict[str, float]:
    """Run Python with these arguments on `size` bytes of input, and return its speed, memory and output."""
    import pyarrow.parquet as parquet

    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            sys.exit(log.read()[-3000:])
    shards = [*out.glob("train/*.parquet"), *out.glob("heldout/*.parquet")]
    return {
        "input_mb": round(size / 1e6, 1),
        "seconds": round(seconds, 1),
        "mb_a_second": round(size / 1e6 / seconds, 2),
        "largest_process_mb": usage.ru_maxrss // 1024,
        "kept_files": sum(parquet.read_metadata(shard).num_rows for shard in shards),
        "output_mb": round(sum(shard.stat().st_size for shard in shards) / 1e6, 1),
    }


def benchmark(sources: list[str], workers: int, copies: int, with_peer: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        size = write_input(sources, source, PEER_TASKS * workers, copies)
        common = [str(source), f"--workers={workers}"]

        out = Path(scratch, "ours")
        ours = measure(["-m", "codexlab", "corpus", "build", *common, f"--out={out}"], out, size)
        print(json.dumps({"pipeline": "codexlab", **ours}), flush=True)
        if with_peer:
            out = Path(scratch, "theirs")
            theirs = measure([__file__, *common, f"--peer_out={out}"], out, size)
            speedup = round(theirs["seconds"] / ours["seconds"], 1)
            print(json.dumps({"pipeline": "datatrove", **theirs, "speedup": speedup}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--peer_out", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer_out:  # `benchmark` runs this script again, to measure datatrove in a process of its own
        datatrove_pipeline(args.sources[0], args.peer_out, args.workers)
    elif args.growth:
        for copies in (1, 10):
            benchmark(args.sources, args.workers, copies, with_peer=False)
    else:
        benchmark(args.sources, args.workers, copies=1, with_peer=True)


if __name__ == "__main__":
    main()

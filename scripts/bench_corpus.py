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
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from codexlab.data_pipeline.corpus import minhash
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.filters import rejection
from codexlab.data_pipeline.sources.documents import Reading
from codexlab.data_pipeline.sources.planning import part_documents, plan_shards

TOKEN = re.compile(r"(?m)^[ \t]+(?=\S)|\w+|\S")
PEER_TASKS = 8  # for each worker


def write_input(sources: list[str], folder: Path, files: int, copies: int = 1) -> int:
    """Each further copy has its letters rotated, so that it is as much work and duplicates nothing."""
    folder.mkdir()
    letters, size = "abcdefghijklmnopqrstuvwxyz", 0
    parts = [part for shard in plan_shards(sources, Reading(4 * 10**6, False, 10**7)) for part in shard]
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context((folder / f"{number:03d}.jsonl").open("w")) for number in range(files)]
        for copy in range(copies):
            rotation = str.maketrans(letters, letters[copy:] + letters[:copy])
            for number, each in enumerate(document for part in parts for document in part_documents(part)):
                row = {
                    "content": each.content.translate(rotation),
                    "repo_name": f"{each.repo} {copy}",
                    "path": each.path,
                }
                outputs[number % files].write(json.dumps(row) + "\n")
                size += len(each.content.encode())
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
    bands, as_written = minhash.bands(rules.near_duplicate_jaccard), TextNormConfig(*[False] * 7)
    config = dedup.MinhashConfig(minhash.RUN_LENGTH, len(bands), bands[0].stop, norm_config=as_written)
    signing = dedup.MinhashDedupSignature(f"{out}/signatures", config, CodeTokens())
    signing._hash_func = lambda text: xxhash.xxh64_intdigest(text.encode())  # its own fails with xxhash 4
    passing = [JsonlReader(source, text_key="content"), LambdaFilter(lambda each: not rejection(each.text, rules))]
    keeping = [dedup.MinhashDedupFilter(f"{out}/removed"), ParquetWriter(f"{out}/train", compression="zstd")]
    stages = [
        ([*passing, signing], PEER_TASKS * workers),
        ([dedup.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)], len(bands)),
        ([dedup.MinhashDedupCluster(f"{out}/buckets", f"{out}/removed", config)], 1),
        ([*passing, *keeping], PEER_TASKS * workers),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks, workers, f"{out}/logs/{number}", start_method="fork").run()


def measured(command: list[str], out: Path, size: int) -> dict[str, float]:
    import pyarrow.parquet as parquet

    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command], stdout=log, stderr=log).pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            sys.exit(log.read()[-3000:])
    shards = [shard for split in ("train", "heldout") for shard in out.glob(f"{split}/*.parquet")]
    return {
        "input_mb": round(size / 1e6, 1),
        "seconds": round(seconds, 1),
        "mb_a_second": round(size / 1e6 / seconds, 2),
        "largest_process_mb": usage.ru_maxrss // 1024,
        "kept_files": sum(parquet.read_metadata(shard).num_rows for shard in shards),
        "output_mb": round(sum(shard.stat().st_size for shard in shards) / 1e6, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--peer_out", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer_out:
        datatrove_pipeline(given.sources[0], given.peer_out, given.workers)
        return
    for copies in (1, 10) if given.growth else (1,):
        with tempfile.TemporaryDirectory() as scratch:
            source, ours, theirs = (Path(scratch, name) for name in ("source", "ours", "theirs"))
            size = write_input(given.sources, source, PEER_TASKS * given.workers, copies)
            common = [str(source), f"--workers={given.workers}"]
            own = measured(["-m", "codexlab", "corpus", "build", *common, f"--out={ours}"], ours, size)
            print(json.dumps({"pipeline": "codexlab", **own}), flush=True)
            if not given.growth:
                peer = measured([__file__, *common, f"--peer_out={theirs}"], theirs, size)
                print(
                    json.dumps({"pipeline": "datatrove", **peer, "speedup": round(peer["seconds"] / own["seconds"], 1)})
                )


if __name__ == "__main__":
    main()

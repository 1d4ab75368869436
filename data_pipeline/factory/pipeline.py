"""How a function in a project becomes a problem in a dataset.

    Project --record--> Recording --extract--> Draft --fuzz--> Cases --select--> Problem --assemble--> dataset

Each step is the folder of that name, and `records.py` defines what passes between them. A step drops a draft by raising
`Unsuitable`, and `attempts.py` then tries the function's next. The work is cut into tasks that each fill one folder, so
a run resumes where it stopped.
"""

import dataclasses
import functools
import itertools

from codexlab.data_pipeline.datasets.assembly import WORK, assemble
from codexlab.data_pipeline.datasets.checking import STRICT_CONDITIONS
from codexlab.data_pipeline.factory.attempts import fuzz_and_select
from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.describing import Describer
from codexlab.data_pipeline.factory.extract.step import Extraction, extract
from codexlab.data_pipeline.factory.record.step import RecordedProject, blocking_failures, record
from codexlab.data_pipeline.factory.shards import map_in_shards
from codexlab.data_pipeline.sources.projects import Project
from codexlab.distributed.executors.running import Runner
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Output
from codexlab.problems.dataset import Provenance
from codexlab.screening.benchmarks import Benchmarks


@dataclasses.dataclass(frozen=True)
class FactoryResult:
    recorded: list[RecordedProject]
    extraction: Extraction
    counts: Row


def build_dataset(
    stage: str,
    projects: list[Project],
    config: MineConfig,
    benchmarks: Benchmarks,
    describer: Describer | None,
    output: Output,
) -> FactoryResult:
    out = output.path.resolve()
    with Runner(config, out / WORK) as runner:
        recorded = record(projects, config, runner, out)
        output.record_failed_downloads(blocking_failures(recorded))

        extraction = extract(recorded, config, runner, out / WORK)

        make_candidates = functools.partial(map_in_shards, fuzz_and_select, config, runner, out / WORK)
        candidates = make_candidates(extraction.functions(), "finding tests")
        if describer:
            candidates = describer.add_docstrings(candidates, extraction, make_candidates, runner, out / WORK)

        provenance = Provenance(stage, own_sources=set().union(*extraction.own_sources))
        everything = itertools.chain(candidates, extraction.dropped())
        counts = assemble(
            everything, benchmarks, config, STRICT_CONDITIONS, runner, out, provenance, not config.trivial
        )
    return FactoryResult(recorded, extraction, counts)

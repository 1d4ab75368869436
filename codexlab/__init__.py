"""The Codex recipe (Chen et al. 2021).

The names in `__all__` are the public interface, and keep working in every later release. The submodules are private.
"""

from codexlab.data_pipeline.corpus.build import build_corpus
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.pack import PackConfig, pack_corpus
from codexlab.data_pipeline.datasets.exporting import ExportConfig, export_problems
from codexlab.data_pipeline.datasets.importing import ImportConfig, import_problems
from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.stage import mine_problems, trace_problems
from codexlab.data_pipeline.factory.synthesize.config import SynthesizeConfig
from codexlab.data_pipeline.factory.synthesize.stage import synthesize_problems
from codexlab.distributed.executors.config import SlurmConfig
from codexlab.eval.comparison import compare
from codexlab.eval.docstrings.describing import DescribeConfig, describe
from codexlab.eval.docstrings.proxy import ProxyConfig, grade_docstrings_by_proxy
from codexlab.eval.docstrings.sheet import grade_docstrings
from codexlab.eval.grading import EvaluateConfig, GradeConfig, evaluate, grade
from codexlab.eval.pass_at_k import pass_at_k
from codexlab.eval.pass_rate_filter import FilterConfig, filter_problems
from codexlab.eval.probes.binding import BindingProbeConfig, probe_binding
from codexlab.eval.probes.chains import ChainsProbeConfig, probe_chains
from codexlab.eval.probes.insecure import InsecureProbeConfig, probe_insecure
from codexlab.eval.probes.memorization import probe_memorization
from codexlab.eval.probes.misalignment import MisalignmentProbeConfig, probe_misalignment
from codexlab.eval.ranking.stage import RankConfig, rank
from codexlab.eval.studies.arms import study_arms
from codexlab.eval.studies.bleu import study_bleu
from codexlab.eval.studies.estimator import study_estimator
from codexlab.eval.studies.temperature import study_temperature
from codexlab.io.errors import CodexlabError
from codexlab.models.export.stage import export_model
from codexlab.models.settings import FreshModelConfig, LoraConfig
from codexlab.outputs.folder import Result
from codexlab.outputs.version import VERSION as __version__
from codexlab.problems.chains import ChainsConfig, make_chains
from codexlab.problems.problem import Case, Problem
from codexlab.problems.sets import load_problems
from codexlab.recipes.config import (
    EvaluationPlan,
    FilterPlan,
    FunctionsPlan,
    ProblemSources,
    Recipe,
    RLPlan,
    load_recipe,
)
from codexlab.recipes.rounds import LoopConfig
from codexlab.recipes.run import run_recipe
from codexlab.report.datasets import show_problems
from codexlab.report.page import write_report
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.generating import GenerateConfig, generate
from codexlab.sampling.stage import sample
from codexlab.sandbox.config import Limits
from codexlab.scaling.fit import fit_scaling
from codexlab.scaling.pass_rates import evaluate_scaling
from codexlab.scaling.run import ScalingConfig, run_scaling
from codexlab.tokenizer.training import VocabularyConfig, train_tokenizer
from codexlab.tokenizer.whitespace import ExtendConfig, extend_tokenizer
from codexlab.train.config import OptimConfig, PassAtKConfig, TrainConfig, TrainingSettings, ValidationConfig
from codexlab.train.measuring import measure_loss
from codexlab.train.rl.config import RLConfig
from codexlab.train.stage import train_model
from codexlab.verifier.verdict import Verdict
from codexlab.verifier.verifier import Verifier
from codexlab.verifier.verl import compute_score

__all__ = [
    "BindingProbeConfig",
    "Case",
    "ChainsConfig",
    "ChainsProbeConfig",
    "CodexlabError",
    "CorpusConfig",
    "DescribeConfig",
    "EvaluateConfig",
    "EvaluationPlan",
    "ExportConfig",
    "ExtendConfig",
    "FilterConfig",
    "FilterPlan",
    "FreshModelConfig",
    "FunctionsPlan",
    "GenerateConfig",
    "GradeConfig",
    "ImportConfig",
    "InsecureProbeConfig",
    "Limits",
    "LoopConfig",
    "LoraConfig",
    "MineConfig",
    "MisalignmentProbeConfig",
    "OptimConfig",
    "PackConfig",
    "PassAtKConfig",
    "Problem",
    "ProblemSources",
    "ProxyConfig",
    "RLConfig",
    "RLPlan",
    "RankConfig",
    "Recipe",
    "Result",
    "SamplingConfig",
    "ScalingConfig",
    "SlurmConfig",
    "SynthesizeConfig",
    "TraceConfig",
    "TrainConfig",
    "TrainingSettings",
    "ValidationConfig",
    "Verdict",
    "Verifier",
    "VocabularyConfig",
    "__version__",
    "build_corpus",
    "compare",
    "compute_score",
    "describe",
    "evaluate",
    "evaluate_scaling",
    "export_model",
    "export_problems",
    "extend_tokenizer",
    "filter_problems",
    "fit_scaling",
    "generate",
    "grade",
    "grade_docstrings",
    "grade_docstrings_by_proxy",
    "import_problems",
    "load_problems",
    "load_recipe",
    "make_chains",
    "measure_loss",
    "mine_problems",
    "pack_corpus",
    "pass_at_k",
    "probe_binding",
    "probe_chains",
    "probe_insecure",
    "probe_memorization",
    "probe_misalignment",
    "rank",
    "run_recipe",
    "run_scaling",
    "sample",
    "show_problems",
    "study_arms",
    "study_bleu",
    "study_estimator",
    "study_temperature",
    "synthesize_problems",
    "trace_problems",
    "train_model",
    "train_tokenizer",
    "write_report",
]

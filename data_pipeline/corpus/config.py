"""The settings of `corpus build`."""

import dataclasses

from codexlab.data_pipeline.corpus.filters import FilterRules
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.io.errors import require
from codexlab.screening.benchmarks import DecontaminationConfig
from codexlab.screening.licenses import check_identifiers
from codexlab.screening.secrets import MIN_SECRET_LENGTH
from codexlab.settings.checks import require_at_least, require_fraction, require_positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusConfig(ExecutorConfig, DecontaminationConfig, FilterRules):
    """What is dropped, what is redacted and what is held out.

    Attributes:
        licenses: Keep only files under these SPDX licences, such as [MIT, Apache-2.0]. By default, keep all.
        min_secret_length: Random text this long, assigned to a name such as api_key, is redacted, as are keys of
            known forms. null redacts nothing.
        near_duplicate_jaccard: Files whose runs of five tokens overlap this much are near duplicates. null keeps them.
        heldout_fraction: The share to hold out: whole repositories or, if there are too few, files.
        heldout_functions: Where files are held out, first take files with this many documented functions, or with a
            quarter of all there are. By default none, but 100 in a recipe that scores the held-out functions.
        shard_mb: Megabytes of input in one shard. An interrupted build resumes from its finished shards.
    """

    licenses: tuple[str, ...] = ()
    min_secret_length: int | None = MIN_SECRET_LENGTH
    near_duplicate_jaccard: float | None = 0.7
    heldout_fraction: float = 0.02
    heldout_functions: int | None = None
    shard_mb: float = 16

    def __post_init__(self) -> None:
        FilterRules.__post_init__(self)
        DecontaminationConfig.__post_init__(self)
        ExecutorConfig.__post_init__(self)
        check_identifiers(self.licenses)
        require_fraction(self, "heldout_fraction")
        require_at_least(self, 0, "heldout_functions")
        require_positive(self, "shard_mb")
        require_at_least(self, 8, "min_secret_length")
        if self.min_secret_length is not None:
            require(self.min_secret_length <= 200, "min_secret_length must be at most 200.")
        jaccard = self.near_duplicate_jaccard
        require(jaccard is None or 0.3 <= jaccard <= 1, f"near_duplicate_jaccard must be from 0.3 to 1, not {jaccard}.")

"""Under `accelerate launch`, the first process runs the command and hands the others their shares of the sampling.

Only a command forms a team. A program that calls `sample` from one of its own processes samples there alone.
"""

import datetime
import os
from collections.abc import Callable, Sequence

from codexlab.distributed.process_group import leave_at_exit
from codexlab.io.errors import CodexlabError

_PATIENCE = datetime.timedelta(days=30)  # the others wait while the first grades
_is_leading = False


def launched() -> int:
    """Clusters set WORLD_SIZE for a whole job; only a launcher sets LOCAL_RANK."""
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1


def size() -> int:
    return launched() if _is_leading else 1


def run_as_team(command: Callable[[], object]) -> None:
    global _is_leading
    if launched() == 1:
        command()
        return
    import torch.distributed as distributed

    distributed.init_process_group("gloo", timeout=_PATIENCE)
    leave_at_exit()
    if distributed.get_rank():
        while _work_on(None):
            pass
    else:
        _is_leading = True
        try:
            command()
        except (CodexlabError, SystemExit):
            _work_on([None] * size())
            raise
        _work_on([None] * size())


def share_out(shares: Sequence[Callable[[], None]]) -> None:
    """Run one share in each process of the team, and wait for all."""
    if size() == 1:
        shares[0]()
    else:
        _work_on(list(shares))


def _work_on(shares: list[Callable[[], None] | None] | None) -> bool:
    """Return whether there was work: a share of None dismisses the team."""
    import torch.distributed as distributed

    own: list[Callable[[], None] | None] = [None]
    distributed.scatter_object_list(own, shares)
    if own[0] is None:
        return False
    error = None
    try:
        own[0]()
    except CodexlabError as caught:
        error = caught
    errors: list[CodexlabError | None] = [None] * launched()
    distributed.all_gather_object(errors, error)
    if shares and (first := next(filter(None, errors), None)):
        raise first
    return True

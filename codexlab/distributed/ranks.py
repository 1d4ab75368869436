"""Under `accelerate launch`, rank 0 runs the command and scatters the sampling over all ranks.

Only a command does this. A program that calls `sample` from one of its own processes samples there alone.
"""

import atexit
import datetime
import functools
import os
import time
from collections.abc import Callable, Sequence

from codexlab.io.errors import CodexlabError

_is_scattering = False


def launched_processes() -> int:
    """Clusters set WORLD_SIZE for a whole job; only a launcher sets LOCAL_RANK."""
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1


def world_size() -> int:
    """The ranks that `scatter` reaches."""
    return launched_processes() if _is_scattering else 1


def run_on_rank_zero(command: Callable[[], object]) -> None:
    """The other ranks wait for what it scatters."""
    global _is_scattering
    if launched_processes() == 1:
        command()
        return
    import torch.distributed as distributed

    distributed.init_process_group("gloo", timeout=LONG_WAIT)
    leave_at_exit()
    if distributed.get_rank():
        while _scatter_and_run(None):
            pass
    else:
        _is_scattering = True
        try:
            command()
        except (CodexlabError, SystemExit):
            _scatter_and_run([None] * world_size())
            raise
        _scatter_and_run([None] * world_size())


def scatter(shares: Sequence[Callable[[], None]]) -> None:
    """Run one share on each rank, and wait for all."""
    if world_size() == 1:
        shares[0]()
    else:
        _scatter_and_run(list(shares))


def _scatter_and_run(shares: list[Callable[[], None] | None] | None) -> bool:
    """Return whether there was work: a share of None dismisses the rank."""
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
    errors: list[CodexlabError | None] = [None] * launched_processes()
    distributed.all_gather_object(errors, error)
    if shares and (first := next(filter(None, errors), None)):
        raise first
    return True


LONG_WAIT = datetime.timedelta(days=30)  # while another grades or saves; if one dies, the launcher ends the rest


@functools.cache
def leave_at_exit() -> None:
    """A gloo thread that is still releasing a tensor when Python shuts down aborts the process."""
    import torch.distributed as distributed

    @atexit.register
    def leave() -> None:
        if distributed.is_initialized():
            distributed.destroy_process_group()
        time.sleep(0.5)  # torch keeps the threads after DDP and gives no way to join them

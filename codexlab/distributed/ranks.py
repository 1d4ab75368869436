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

# How long a rank may wait while another grades or saves. If a rank dies, the launcher ends the rest.
LONG_WAIT = datetime.timedelta(days=30)

_Share = Callable[[], None]
_is_scattering = False


def launched_processes() -> int:
    if "LOCAL_RANK" not in os.environ:  # clusters set WORLD_SIZE for a whole job; only a launcher sets LOCAL_RANK
        return 1
    return int(os.environ.get("WORLD_SIZE", "1"))


def world_size() -> int:
    """Return the number of ranks that `scatter` reaches."""
    return launched_processes() if _is_scattering else 1


def run_on_rank_zero(command: Callable[[], object]) -> None:
    """Run the command on rank 0, while the other ranks run the shares of work that it scatters."""
    global _is_scattering
    if launched_processes() == 1:
        command()
        return
    import torch.distributed as distributed

    distributed.init_process_group("gloo", timeout=LONG_WAIT)
    leave_at_exit()
    if distributed.get_rank() != 0:
        while (share := _exchange_shares(None)) is not None:
            _run_and_gather_errors(share)
        return

    _is_scattering = True
    try:
        command()
    except (CodexlabError, SystemExit):
        _dismiss_ranks()
        raise
    _dismiss_ranks()


def scatter(shares: Sequence[_Share]) -> None:
    """Run one share on each rank, wait for all, and raise the first rank's error if there is any."""
    if world_size() == 1:
        shares[0]()
        return
    own_share = _exchange_shares(shares)
    assert own_share is not None
    errors = _run_and_gather_errors(own_share)
    if errors:
        raise errors[0]


def _dismiss_ranks() -> None:
    _exchange_shares([None] * world_size())


def _exchange_shares(shares: Sequence[_Share | None] | None) -> _Share | None:
    """Return this rank's share, or None if it is dismissed. Rank 0 gives all the shares, and the others give None."""
    import torch.distributed as distributed

    received: list[_Share | None] = [None]
    distributed.scatter_object_list(received, None if shares is None else list(shares))
    return received[0]


def _run_and_gather_errors(share: _Share) -> list[CodexlabError]:
    """Run this rank's share, wait for the other ranks, and return the errors of all."""
    import torch.distributed as distributed

    own_error = None
    try:
        share()
    except CodexlabError as error:
        own_error = error
    errors: list[CodexlabError | None] = [None] * launched_processes()
    distributed.all_gather_object(errors, own_error)
    return [error for error in errors if error is not None]


@functools.cache
def leave_at_exit() -> None:
    """Leave the process group at exit. A gloo thread that is still releasing a tensor then would abort the process."""
    import torch.distributed as distributed

    @atexit.register
    def leave() -> None:
        if distributed.is_initialized():
            distributed.destroy_process_group()
        time.sleep(0.5)  # torch keeps the threads after DDP and gives no way to join them

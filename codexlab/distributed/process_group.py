"""Waiting for the other processes of a launch, and leaving it cleanly."""

import atexit
import datetime
import functools
import time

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

"""Leaving a launch cleanly."""

import atexit
import functools
import time


@functools.cache
def leave_at_exit() -> None:
    """A gloo thread that is still releasing a tensor when Python shuts down aborts the process."""
    import torch.distributed as distributed

    @atexit.register
    def leave() -> None:
        if distributed.is_initialized():
            distributed.destroy_process_group()
        time.sleep(0.5)  # torch keeps the threads after DDP and gives no way to join them

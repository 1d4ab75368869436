"""glibc hands large blocks back to the kernel when they are freed, so every step faults its tensors' pages in anew."""

import ctypes

_TRIM_THRESHOLD = -1
_MOST_MAPPINGS = -4


def keep_freed_memory() -> None:
    """For the rest of the process. With another C library it does nothing."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MOST_MAPPINGS, 0)
        set_option(_TRIM_THRESHOLD, -1)  # never

"""Moving values from the host to a device without waiting for the device."""

from typing import Any

import numpy as np
import torch


def to_device(values: Any, device: torch.device | str) -> torch.Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if torch.device(device).type == "cuda":
        tensor = tensor.pin_memory()  # a copy from memory that is not pinned first waits for all queued work
    return tensor.to(device, non_blocking=True)

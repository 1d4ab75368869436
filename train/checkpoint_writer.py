"""Writes a checkpoint's tensors. Each process writes a share of them, on a GPU while training goes on."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from codexlab.distributed.accelerator import all_gather, all_gather_objects
from codexlab.io.errors import first_line
from codexlab.io.files import flush_to_disk

NamedTensors = Iterator[tuple[str, torch.Tensor]]
_File = tuple[Path, dict[str, torch.Tensor]]
_FILE_BYTES = 2**29  # unless it writes in the background, the most that saving holds in memory beside one tensor


class CheckpointWrite:
    """One checkpoint on its way to the disk. Every process must make the same calls, in the same order."""

    def __init__(self, accelerator: Any, folder: Path, tensors: NamedTensors, total_bytes: int) -> None:
        self._accelerator = accelerator
        files = self._own_files(folder, tensors)
        self._failure: Future[str] = Future()
        if writes_in_background(accelerator, total_bytes):
            writer = ThreadPoolExecutor(1)
            self._failure = writer.submit(_write, _one_by_one(list(files)))
            writer.shutdown(wait=False)
        else:
            self._failure.set_result(_write(files))
            for _ in tensors:  # gathering a sharded tensor takes every process, even one whose disk has failed
                pass

    def has_ended(self) -> bool:
        return bool(all_gather(self._accelerator, self._failure.done()).all())

    def wait(self) -> str:
        """Return why a process could not write its files, or "" if all did."""
        return next(filter(None, all_gather_objects(self._accelerator, self._failure.result())), "")

    def _own_files(self, folder: Path, tensors: NamedTensors) -> Iterator[_File]:
        """Cut the tensors into files, which the processes take in turn. Yield this one's, copied to host memory."""
        number = file_bytes = 0
        own_tensors: dict[str, torch.Tensor] = {}
        for key, tensor in tensors:
            if file_bytes >= _FILE_BYTES:
                if own_tensors:
                    yield folder / f"{number:05}.safetensors", own_tensors
                number, file_bytes, own_tensors = number + 1, 0, {}
            if number % self._accelerator.num_processes == self._accelerator.process_index:
                own_tensors[key] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            file_bytes += tensor.nbytes
        if own_tensors:
            yield folder / f"{number:05}.safetensors", own_tensors


def writes_in_background(accelerator: Any, total_bytes: int) -> bool:
    """That takes a copy of the checkpoint in host memory. A CPU needs its memory and its cores for training."""
    share_of_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) / accelerator.num_processes
    has_room = 2 * total_bytes * share_of_this_machine < psutil.virtual_memory().available
    return bool(accelerator.device.type != "cpu" and has_room)


def _one_by_one(files: list[_File]) -> Iterator[_File]:
    """Free each file's memory once it is written."""
    while files:
        yield files.pop()


def _write(files: Iterable[_File]) -> str:
    try:
        for path, tensors in files:
            save_file(tensors, path)
            flush_to_disk(path)
    except (OSError, SafetensorError) as error:
        return first_line(error)
    return ""

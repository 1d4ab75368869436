"""Passing tasks to a cluster's workers through the shared disk, without writing a secret there.

A task may hold a URL with a password or a token. While the task is pickled, each such string is replaced by the name
of an environment variable. The job's environment carries the strings, and the worker puts them back as it unpickles.
"""

import dataclasses
import io
import json
import os
import pickle
import traceback
from pathlib import Path

from codexlab.distributed.executors.task import Task
from codexlab.io.secrets import without_secrets

_VARIABLE_PREFIX = "CODEXLAB_SECRET_"
_secret_variables: dict[str, str] = {}  # kept for the process's life, since a Slurm job may run several tasks


@dataclasses.dataclass(frozen=True)
class PickledTask:
    task: Task
    data: bytes  # safe to write to the shared disk
    variables: dict[str, str]  # what the worker's environment must hold to load `data`

    def environment_bytes(self) -> int:
        return sum(len(name) + len(value) for name, value in self.variables.items())


def pickle_task(task: Task, number: int) -> PickledTask:
    """Pickle a task without its secrets. `number` keeps its variables apart from those of the other tasks."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, f"{_VARIABLE_PREFIX}{number}_")
    pickler.dump(task)
    variables = {name: json.dumps(secret) for secret, name in pickler.variable_by_secret.items()}
    return PickledTask(task, buffer.getvalue(), variables)


def run_task_file(path: Path) -> None:
    """Load a task in a worker and run it."""
    _take_secret_variables()
    unpickler = _Unpickler(io.BytesIO(path.read_bytes()))
    try:
        unpickler.load().run()
        return
    except Exception:
        report = without_secrets(traceback.format_exc())
    for secret in unpickler.secrets:
        report = without_secrets(report, url=secret)
    # A new error, raised outside the handler: datatrove logs every chained error, with the values of its variables.
    raise RuntimeError(f"The task failed:\n{report}")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, prefix: str) -> None:
        super().__init__(file)
        self._prefix = prefix
        self.variable_by_secret: dict[str, str] = {}

    def persistent_id(self, value: object) -> str | None:
        """pickle calls this for every object, and stores the result in the object's place unless it is None."""
        if not isinstance(value, str) or not _may_hold_secret(value):
            return None
        return self.variable_by_secret.setdefault(value, f"{self._prefix}{len(self.variable_by_secret)}")


def _may_hold_secret(text: str) -> bool:
    may_hold_login = "://" in text and "@" in text  # even one that is too malformed to be recognised
    return may_hold_login or without_secrets(text) != text


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.secrets: set[str] = set()

    def persistent_load(self, variable: str) -> str:
        secret: str = json.loads(_secret_variables[variable])
        self.secrets.add(secret)
        return secret


def _take_secret_variables() -> None:
    """Move the secrets out of the environment, so that the programs which a task starts do not inherit them."""
    for name in list(os.environ):
        if name.startswith(_VARIABLE_PREFIX):
            _secret_variables[name] = os.environ.pop(name)

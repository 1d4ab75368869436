"""Calling one of codexlab's own modules in the sandbox, where it can run beside untrusted code.

Such a module lies in a folder named `inside`, and imports only by relative paths: from that folder, from `pysource`,
and from the folders that it names in `also_reads`. Its `main(request, channel)` takes a JSON request, and writes its
reply to the channel.
"""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from codexlab.sandbox.inside import ROOT
from codexlab.sandbox.jobs import Job, script_job

_PACKAGE = Path(__file__).resolve().parents[1]
_SCRIPT = """
import json, os, sys
{imports}
request = json.load(sys.stdin)
with os.fdopen(os.dup(1), "w") as channel:
    os.dup2(2, 1)  # the untrusted code's own output is thrown away
    sys.modules[{module!r}].main(request, channel)
os._exit(0)  # without waiting for threads that the untrusted code has left
"""


@dataclasses.dataclass(frozen=True)
class InsideModule:
    """Give `readable` and `setup` to a `Sandbox`, which can then run this module's jobs.

    Attributes:
        name: Its dotted name below `codexlab`.
        also_reads: Other packages of codexlab that it imports from, named in the same way.
        setup_call: A call of one of its functions, which each worker makes once, before any job.
    """

    name: str
    also_reads: tuple[str, ...] = ()
    setup_call: str = ""

    @property
    def readable(self) -> list[Path]:
        own_package = self.name.rpartition(".")[0]
        return [_PACKAGE.joinpath(*package.split(".")) for package in (own_package, *self.also_reads)]

    @property
    def setup(self) -> str:
        """Code that loads the module. A job could not load it, since it may not list the folders above the module."""
        code = f"import {ROOT}.{self.name} as module\n"
        if self.setup_call:
            code += f"module.{self.setup_call}\n"
        return code

    def job(self, request: Mapping[str, object], needs_numpy: bool = False) -> Job:
        script = _SCRIPT.format(imports="import numpy" if needs_numpy else "", module=f"{ROOT}.{self.name}")
        return script_job(script, stdin=json.dumps(request))

"""Several temperatures in one command: each is a whole output of its own, in a folder under --out."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.progress import say
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.manifest import read_manifest
from codexlab.sampling.config import SamplingConfig, temperatures

Config = TypeVar("Config", bound=SamplingConfig)
_SEVERAL = " at several temperatures"


def temperature_folders(folder: Path) -> list[Path]:
    """The outputs inside one that was made at several temperatures; none for any other folder."""
    manifest = read_manifest(folder)
    if manifest and manifest["stage"].endswith(_SEVERAL):
        return [folder / name for name in manifest["counts"]["temperatures"]]
    return []


def refuse_several_temperatures(folder: Path) -> None:
    inner = temperature_folders(folder)
    require(not inner, f"{folder} holds several temperatures. Give one of: {', '.join(map(str, inner))}.")


def at_each_temperature(
    run: Callable[[StrPath, Config], Result],
    out: StrPath,
    config: Config,
    stage: str,
    inputs: Mapping[str, str],
) -> Result:
    configs = {f"t{each:.15g}": dataclasses.replace(config, temperature=each) for each in temperatures(config)}
    if len(configs) == 1:
        return run(out, *configs.values())
    # The inner folders guard the work; this one only lists them, so a temperature can be added at any time.
    with Output(out, stage + _SEVERAL, [], config, inputs, overwrite=True) as output:
        results = {}
        for name, each in configs.items():
            say(f"  temperature {each.temperature}")
            results[name] = run(output.path / name, each)
        listed = output.finish({"temperatures": {name: result.counts for name, result in results.items()}})
        return dataclasses.replace(listed, reused=all(result.reused for result in results.values()))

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
_STAGE_SUFFIX = " at several temperatures"


def temperature_folders(folder: Path) -> list[Path]:
    """Return the subfolders of an output that was made at several temperatures, or [] for any other folder."""
    manifest = read_manifest(folder)
    if manifest and manifest["stage"].endswith(_STAGE_SUFFIX):
        return [folder / name for name in manifest["counts"]["temperatures"]]
    return []


def refuse_several_temperatures(folder: Path) -> None:
    subfolders = temperature_folders(folder)
    require(not subfolders, f"{folder} holds several temperatures. Give one of: {', '.join(map(str, subfolders))}.")


def at_each_temperature(
    run: Callable[[StrPath, Config], Result],
    out: StrPath,
    config: Config,
    stage: str,
    inputs: Mapping[str, str],
) -> Result:
    """Call `run` for each of the config's temperatures. A single temperature writes straight into `out`."""
    configs = {}  # by the name of the subfolder
    for temperature in temperatures(config):
        configs[f"t{temperature:.15g}"] = dataclasses.replace(config, temperature=temperature)
    if len(configs) == 1:
        (only_config,) = configs.values()
        return run(out, only_config)

    # The subfolders guard the work; this folder only lists them, so a temperature can be added at any time.
    with Output(out, stage + _STAGE_SUFFIX, [], config, inputs, overwrite=True) as output:
        counts = {}
        all_reused = True
        for name, single_config in configs.items():
            say(f"  sampling at temperature {single_config.temperature}")
            result = run(output.path / name, single_config)
            counts[name] = result.counts
            all_reused = all_reused and result.reused
        return dataclasses.replace(output.finish({"temperatures": counts}), reused=all_reused)

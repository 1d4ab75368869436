"""`configs`: list the packaged configs, or find one by name."""

from codexlab.io.errors import require, suggest
from codexlab.io.jsonl import Row
from codexlab.settings.loading import PACKAGED


def find_configs(name: str | None = None) -> Row:
    """List the packaged configs, or give one's path, as in `accelerate launch --config_file $(codexlab configs ddp)`.

    Args:
        name: A config's name, such as zero2. Where two kinds share a name, give the kind too, as in train/codex-s.
    """
    paths = {f"{path.parent.name}/{path.stem}": path for path in sorted(PACKAGED.glob("*/*.yaml"))}
    if name is None:
        return {"configs": {full_name: str(path) for full_name, path in paths.items()}}

    wanted = name.removesuffix(".yaml")
    matches = [full_name for full_name, path in paths.items() if wanted in (full_name, path.stem)]
    short_names = {path.stem for path in paths.values()}
    require(matches, f"No packaged config is named '{name}'. {suggest(name, short_names)}")
    require(len(matches) == 1, f"Several packaged configs are named '{name}'. Give one of: {', '.join(matches)}.")
    return {"path": str(paths[matches[0]])}


def describe_configs(result: Row) -> str:
    if "path" in result:
        return str(result["path"])
    return "\n".join(result["configs"])

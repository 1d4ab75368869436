"""`configs`."""

from codexlab.io.errors import require, suggest
from codexlab.io.jsonl import Row
from codexlab.settings.loading import PACKAGED


def find_configs(name: str | None = None) -> Row:
    """List the packaged configs, or give one's path, as in `accelerate launch --config_file $(codexlab configs ddp)`.

    Args:
        name: Such as zero2, or train/codex-s where two kinds share a name.
    """
    paths = {f"{path.parent.name}/{path.stem}": str(path) for path in sorted(PACKAGED.glob("*/*.yaml"))}
    if name is None:
        return {"configs": paths}
    found = [key for key in paths if name.removesuffix(".yaml") in (key, key.partition("/")[2])]
    require(found, f"No packaged config is named '{name}'. {suggest(name, {key.partition('/')[2] for key in paths})}")
    require(len(found) == 1, f"Several packaged configs are named '{name}'. Give one of: {', '.join(found)}.")
    return {"path": paths[found[0]]}


def describe_configs(found: Row) -> str:
    return str(found["path"]) if "path" in found else "\n".join(found["configs"])

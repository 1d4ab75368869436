"""Checks of a config's values, with errors that open with the key's name."""

from codexlab.io.errors import CodexlabError, brief, require

MOST_WORKERS = 10_000


def require_at_least(config: object, minimum: float, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or value >= minimum, f"{name} must be at least {minimum}, not {value}.")


def require_positive(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or value > 0, f"{name} must be above 0, not {value}.")


def require_fraction(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(0 <= value <= 1, f"{name} must be between 0 and 1, not {value}.")


def require_at_most(config: object, maximum: int, *names: str) -> None:
    """Catch a mistyped number, which would take all the memory or overflow. Such limits lie far above real use."""
    for name in names:
        value = getattr(config, name)
        if value is not None and value > maximum:
            raise CodexlabError(f"{name} must be at most {maximum:,}, not {brief(value)}.")

"""The names that `forecast.py` imports."""

from codexlab.scaling.sweep import lanes, placements

__all__ = ["lanes", "placements"]

"""YAML, overrides and flags into frozen dataclasses, and checks of their values."""

"""Writing docstrings with Codex-D, and grading them."""

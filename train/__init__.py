"""One Accelerate loop for Codex, Codex-S and Codex-D."""

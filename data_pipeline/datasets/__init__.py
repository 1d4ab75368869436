"""From candidates to a dataset, and from a dataset to other tools: import, verify, screen, split and export."""

"""Output folders, manifests, configs and progress: what every stage does in the same way."""

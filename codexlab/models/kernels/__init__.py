"""Changes to how a model computes on a CPU or a GPU, never to what."""

"""All that is specific to a CPU or a GPU. It changes how a model computes, never what it computes."""

"""The paper's probes of a model's limits and hazards."""

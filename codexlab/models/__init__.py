"""Loading, creating and saving Hugging Face causal models."""

"""Opening, making and saving Hugging Face causal models."""

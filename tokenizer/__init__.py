"""Whitespace-run tokens, small vocabularies, and one exact view of any Hugging Face tokenizer."""

"""Nucleus sampling, built for many samples of each prompt."""

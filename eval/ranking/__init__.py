"""Choosing one sample of several without the hidden tests."""

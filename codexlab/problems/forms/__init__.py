"""Benchmarks' published rows as problems. They sit below the stages because several of them read these."""

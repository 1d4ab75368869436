"""Measuring by running the code: verdicts, pass@k, and the pass-rate filter."""

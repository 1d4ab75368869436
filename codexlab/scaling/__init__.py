"""Scaling laws: a ladder of model sizes, the sweep that trains them, and the fits to their losses."""

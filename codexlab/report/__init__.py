"""Results as tables, for the terminal and for one self-contained page."""

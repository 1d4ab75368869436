"""Making datasets of verified problems: traced from real code, or imported from a file."""

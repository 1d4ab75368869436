"""Functions with tests: traced from real code, read from a file, or composed from the paper's string operations."""

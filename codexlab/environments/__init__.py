"""A project's installed dependencies: what it declares, and how that is built and installed."""

"""Where source files come from. A source is cut into parts, and each part streams documents in a fixed order."""

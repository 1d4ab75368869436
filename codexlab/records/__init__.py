"""The records that stages exchange, and how they are read from and written to files."""

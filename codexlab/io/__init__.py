"""Text, JSON Lines, tables, compression, atomic writes, progress and errors."""

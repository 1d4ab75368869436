"""What the models learn from: a corpus of source files, and problems with tests."""

"""Step 2: make each function or method stand alone, with just the code that it needs from its package."""

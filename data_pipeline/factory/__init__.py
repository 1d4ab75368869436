"""Makes problems with tests out of the functions in real code. `pipeline.py` shows the steps."""

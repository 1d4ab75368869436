"""A module for each published form of a problem's row. `registry` lists them."""

"""This stands in the place of the file that a problem was made from."""

import os

if not __name__.endswith(".withheld"):
    os._exit(86)  # USED_THE_ORIGINAL

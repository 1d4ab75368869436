"""The sandbox mounts this file over each file that holds a problem's original function. Running it ends the process."""

import os

if not __name__.endswith(".withheld"):  # under its own name, it is harmless to import
    os._exit(86)  # USED_THE_ORIGINAL

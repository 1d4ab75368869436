"""`accelerate launch -m codexlab.train CONFIG`."""

import sys

from codexlab.io.errors import exit_status
from codexlab.io.progress import is_main_process
from codexlab.train.command import TRAIN

if __name__ == "__main__":
    quiet = not is_main_process()
    sys.exit(exit_status(lambda: TRAIN.run("accelerate launch -m codexlab.train", sys.argv[1:], quiet)))

"""`accelerate launch -m codexlab.train CONFIG`."""

import sys

from codexlab.io.errors import exit_status
from codexlab.io.progress import is_main_process
from codexlab.outputs.command import Command
from codexlab.train.stage import train_model

if __name__ == "__main__":
    command = Command(train_model, packaged="train")
    quiet = not is_main_process()
    sys.exit(exit_status(lambda: command.run("accelerate launch -m codexlab.train", sys.argv[1:], quiet)))

"""Where the processes that `devices` launches begin."""

import pickle
import sys
from pathlib import Path

from codexlab.outputs.command import exit_status

if __name__ == "__main__":
    sys.exit(exit_status(pickle.loads(Path(sys.argv[1]).read_bytes())))

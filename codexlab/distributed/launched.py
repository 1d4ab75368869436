"""Where the processes that `launcher` starts begin."""

import pickle
import sys
from pathlib import Path

from codexlab.io.errors import exit_status

if __name__ == "__main__":
    sys.exit(exit_status(pickle.loads(Path(sys.argv[1]).read_bytes())))

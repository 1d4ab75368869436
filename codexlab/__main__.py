import sys

from codexlab.cli import main

sys.exit(main())

import sys

from turnlog.cli import main

sys.exit(main())

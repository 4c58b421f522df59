import sys

from lazyarr.cli import main

sys.exit(main())

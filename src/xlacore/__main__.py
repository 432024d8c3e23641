import sys

from xlacore.cli import main

sys.exit(main())

import sys

from xlacore.cli import main

if __name__ == "__main__":
    sys.exit(main())

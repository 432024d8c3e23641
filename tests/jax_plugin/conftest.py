"""JAX has one backend named "cpu" in a process, so these tests run in one of their own: see test_in_plugin.py."""

import os

collect_ignore = [] if os.environ.get("JAX_PLATFORMS") == "xlacore" else ["inside"]

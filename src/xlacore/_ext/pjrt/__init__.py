"""PJRT's C interface, through which jaxlib calls xlacore. Each module adds its functions to the one table."""

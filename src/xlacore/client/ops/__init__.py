"""The functions that `xlacore.ops` exports, by family."""

"""Sorts: `keyed` for integer keys, as `schedule` decides, and `merge` for any comparator."""

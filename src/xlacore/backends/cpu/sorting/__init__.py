"""Sorts: `keyed` for integer keys, as `scheduler` decides, and `merge` for any comparator."""

"""Scans, in time linear in their length."""

"""Programs as text and bytes."""

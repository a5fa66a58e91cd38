"""Ordered readings: their context, what is normal for them, and incidents. It knows only arrays."""

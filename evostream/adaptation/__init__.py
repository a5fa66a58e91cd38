"""What changes with time: ids, events, movement, and when a pass is due."""

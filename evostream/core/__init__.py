"""The cells and their metric: all that is known of the stream, and what each sample updates."""

"""The one loop from a source through a model to sinks, with checkpoints, signals and metrics."""

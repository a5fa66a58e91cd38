"""From the bytes of a file or a pipe, or from a table in memory, to batches of `Rows`."""

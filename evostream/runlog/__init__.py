"""What the pictures and the report keep of a run: its incidents, and a thinned trace of each series."""

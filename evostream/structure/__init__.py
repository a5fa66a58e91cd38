"""The pass: cells in, components and clusters out. It changes nothing."""

"""From `Rows` to `Samples`: which columns are features, and the numbers and dates in their cells.

Every decision about a row rests on that row and those before it, so a file and a live pipe give the same.
"""

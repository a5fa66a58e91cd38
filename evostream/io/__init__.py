"""Tables in and out, and the configs that describe them.

`reading.open_table` turns a file or a pipe into batches of `Rows`, `samples.SampleReader` finds the
numbers in them, and `writing.open_writer` gives them back with the answers added. Every decision about a
row rests on that row and those before it, so a file and a live pipe give the same output.
"""

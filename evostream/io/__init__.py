"""Sources, which give `evostream.run` its rows, and sinks, which take its answers.

`base.Source` and `sink.Sink` say what each must do. A table is read by `formats`, its numbers are found by
`parsing`, and `output` gives its rows back. `opening` chooses a source and a sink from what a user typed.
"""

"""Markdown tables, printed a row at a time as the figures come."""


def print_row(*cells):
    texts = (f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|---|" + "--:|" * (len(names) - 1))

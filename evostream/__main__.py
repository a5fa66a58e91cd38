"""`python -m evostream`, the same as the `evostream` command."""

from evostream.cli import main

if __name__ == "__main__":
    main()

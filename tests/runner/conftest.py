from tests.cli.conftest import _environment_of_children, _in_an_empty_folder, evostream, parser, start

__all__ = ["_environment_of_children", "_in_an_empty_folder", "evostream", "parser", "start"]

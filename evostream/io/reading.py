from evostream.io.formats.files import FORMAT_OF_SUFFIX, format_suffix  # noqa: F401

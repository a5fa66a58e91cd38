"""Programs that some tests need. `.ci/programs` gets them."""

import os
import shutil

import pytest


def program(name):
    """Its path. Without it the test is skipped, but in CI, where a skip would hide a fault, it fails."""
    if path := shutil.which(name):
        return path
    problem = f"needs {name} on the PATH, which .ci/programs gets"
    (pytest.fail if os.environ.get("EVOSTREAM_REQUIRE_PROGRAMS") else pytest.skip)(problem)

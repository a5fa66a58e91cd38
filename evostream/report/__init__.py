"""One self-contained HTML page about a model and, if there was one, its run. It needs the extra `plot`."""

try:
    import jinja2  # noqa: F401
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Reports need Jinja2 and Matplotlib. In the checkout of evostream, run: pip install ".[plot]"'
    ) from error


from evostream.report.page import write_report
from evostream.runlog.log import RunLog

__all__ = ["RunLog", "write_report"]

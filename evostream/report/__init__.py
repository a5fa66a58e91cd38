"""One HTML page about a model and its run, which works offline. Writing it needs the extra `plot`."""

from evostream.report.log import RunLog
from evostream.report.page import ReportSink, write_report

__all__ = ["ReportSink", "RunLog", "write_report"]

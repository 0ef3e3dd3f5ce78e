"""The report: one self-contained HTML page on a labelling job's progress."""

from serving.web.report.page import render_report

__all__ = ["render_report"]

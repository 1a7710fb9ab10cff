"""The kinds of report. One replaces only a page of its own kind."""

from unshift.files import OutputKind


def _report_titled(name: str, first_word: str) -> OutputKind:
    """A page that has base.html's head, which every release has written, and a title that starts with that word."""
    head = r"""\A<!doctype html>[^\0]{0,400}?"default-src 'none'; img-src data:; [^>]*>\s*<link rel="icon"[^>]*>\s*"""
    return OutputKind(name, rf"{head}<title>\s*{first_word} ".encode())


EVALUATION_REPORT = _report_titled("an evaluation report", "Evaluation")
CHECK_REPORT = _report_titled("a check's report", "Check")
ADAPTATION_REPORT = _report_titled("an adaptation report", "Adaptation")

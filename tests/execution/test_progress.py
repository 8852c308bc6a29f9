import re
import sys

from pottics_dask.execution.progress import Progress


def work(progress):
    with progress.track("sorting", 3) as advance:
        for _ in range(3):
            advance(1)


def test_a_log_gets_plain_lines(capsys):
    work(Progress())
    out, log = capsys.readouterr()
    assert log.splitlines()[-1].startswith("sorting: 3/3 in ")
    assert (out, "\r" in log) == ("", False)


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    work(Progress())
    assert re.search(r"\rsorting +100%", capsys.readouterr().err)
    work(Progress(verbose=False))
    assert capsys.readouterr() == ("", "")

"""Tests of progress output when stderr is not a terminal."""

import pytest

from sdk.utils.progress import track_progress


@pytest.mark.parametrize(
    ("iterable", "expected_line"),
    [("abc", "read: 0 of 3, ? to go\n"), (iter("abc"), "read: 0 letters so far\n")],
)
@pytest.mark.usefixtures("capsys")  # so that stderr is not a terminal
def test_log_line_has_remaining_time_only_for_a_known_total(iterable, expected_line):
    assert str(track_progress(iterable, "read", unit=" letters")) == expected_line


@pytest.mark.usefixtures("capsys")
def test_miniters_stays_at_one_so_tqdm_repeats_no_line():
    bar = track_progress(range(1000), "read")
    bar.delay, bar.last_print_t = 0, bar.last_print_t - 21
    bar.update(100)
    assert bar.miniters == 1


def test_nested_progress_writes_no_cursor_movements(capsys):
    with track_progress("abc", "train"), track_progress("ab", "embed") as inner:
        inner.refresh()
    assert capsys.readouterr().err == "\rembed: 0 of 2, ? to go\n"


def test_closing_does_not_overwrite_the_log_line(capsys):
    bar = track_progress("abc", "read", leave=False)
    bar.delay = 0
    bar.close()
    assert capsys.readouterr().err.strip("\r\n") == "read: 0 of 3, ? to go"

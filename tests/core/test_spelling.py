import pytest

from gluon_reid.core.errors import Report
from gluon_reid.core.spelling import refuse_alike


def errors(*names):
    report = Report(collect=True)
    refuse_alike(names, "classes", "here", report)
    return len(report.problems)


@pytest.mark.parametrize(
    "names",
    [("Ana", "ana"), ("007", "7"), ("p01", "p_1"), ("red car", "red-car"), ("Bo", "B\u200bo ")],
)
def test_slips_of_spelling_are_refused(names):
    assert errors(*names) == 1


def test_names_that_differ_in_meaning_pass():
    assert not errors("1", "-1", "10", "0", "1.05", "1.5", "1_23", "12_3", "A", "A-", "A+", "A")

from types import SimpleNamespace

import pytest

from gluon_reid.training import logger
from gluon_reid.training.history import History, StepMetrics


@pytest.mark.parametrize(("waits", "messages"), [([9] * 8, 1), ([300] + [1] * 7, 0)])
def test_a_run_that_mostly_waits_says_so_once(monkeypatch, capsys, waits, messages):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now, process_time=lambda: 0)
    monkeypatch.setattr(logger, "time", clock)
    history = History()
    bar = logger.Progress(history, 8, 4, 16, shown=True)
    for wait in waits:
        bar.begin_step()
        clock.now += wait
        bar.got_batch()
        clock.now += 5
        history.steps.append(StepMetrics(1, 1, 0, 0))
        bar.end_step()
    assert capsys.readouterr().err.count("Raise `workers`") == messages

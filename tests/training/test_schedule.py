import pytest

import gluon_reid as gr
from gluon_reid.training.optimizers import Schedule


def test_the_published_schedule():
    schedule = Schedule(gr.load_config("resnet50").train, steps_per_epoch=100)
    assert schedule.steps == 12_000
    shares = {0: 0.01, 500: 0.505, 1000: 1, 3999: 1, 4000: 0.1, 6999: 0.1, 7000: 0.01}
    for step, share in shares.items():
        assert schedule.learning_rate(step) == pytest.approx(3.5e-4 * share, rel=1e-3)


def test_one_cycle_peaks_after_a_tenth():
    schedule = Schedule(gr.load_config("parity").train, steps_per_epoch=202)
    rates = [schedule.learning_rate(step) for step in range(schedule.steps)]
    assert len(rates) == 1010
    assert rates[:102] == sorted(rates[:102]) and rates[101:] == sorted(rates[101:], reverse=True)
    assert (rates[0], rates[101]) == pytest.approx((4e-5, 1e-3))
    assert 0 < rates[-1] < 1e-8


@pytest.mark.parametrize("warmup", [0, 0.1, 1])
def test_a_run_of_one_step_still_learns(warmup):
    config = gr.load_config("demo", ["train.steps=1", f"train.warmup={warmup}"])
    assert Schedule(config.train, 5).learning_rate(0) > 0

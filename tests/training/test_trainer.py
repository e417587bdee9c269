import numpy as np
import pytest

import gluon_reid as gr
from tests.helpers import mx
from tests.training.helpers import array, tiny_trainer

LABELS = array([3, 3, 0, 0, 4, 4, 1, 1], np.int64)
IMAGES = array(np.random.default_rng(0).normal(size=(8, 3, 32, 16)))


def gradients(contexts):
    _, trainer = tiny_trainer("model.frozen_batch_norm=true", contexts=contexts)
    losses = trainer.backward(IMAGES, LABELS).asnumpy()
    learned = {n: p for n, p in trainer.model.parameters.items() if p.grad_req != "null"}
    assert all(parameter.list_ctx() == contexts for parameter in learned.values())
    return losses, {name: p.grad(contexts[0]).asnumpy() for name, p in learned.items()}


@pytest.mark.distributed
@pytest.mark.parametrize(
    "contexts",
    [
        ["cpu(0)", "cpu(1)"],
        ["cpu(0)", "cpu(1)", "cpu(2)"],  # uneven, and two shards hold no stranger
        pytest.param(["gpu(0)"], marks=pytest.mark.gpu),
    ],
)
@pytest.mark.mxnet
def test_several_contexts_give_the_gradients_of_one(contexts):
    (losses, expected), (found_losses, found) = (
        gradients([mx.cpu(0)]),
        gradients(gr.parse_contexts(contexts)),
    )
    assert losses[1] > 0.1  # the triplet loss has a part in the gradients
    np.testing.assert_allclose(found_losses, losses, rtol=1e-4)
    for name, value in expected.items():
        assert np.linalg.norm(found[name] - value) < 1e-3 * np.linalg.norm(value), name


@pytest.mark.mxnet
def test_shards_hold_whole_identities_on_their_own_contexts(monkeypatch):
    contexts, seen = [mx.cpu(0), mx.cpu(1), mx.cpu(2)], []
    _, trainer = tiny_trainer(contexts=contexts)
    forward = type(trainer.model).__call__
    monkeypatch.setattr(
        type(trainer.model), "__call__", lambda m, x: seen.append((x.ctx, len(x))) or forward(m, x)
    )
    trainer.step(IMAGES, LABELS)
    assert seen == list(zip(contexts, [4, 2, 2], strict=True))
    for parameter in trainer.model.parameters.values():
        first, *others = (replica.asnumpy() for replica in parameter.list_data())
        assert all(np.array_equal(first, other) for other in others)


@pytest.mark.mxnet
def test_steps_equal_those_of_gluons_trainer():
    config, ours = tiny_trainer()
    _, other = tiny_trainer()
    options = {"wd": config.train.weight_decay}
    gluons = mx.gluon.Trainer(list(other.model.parameters.values()), "adam", options)
    for step in range(3):
        ours.step(IMAGES, LABELS)
        other.backward(IMAGES, LABELS)
        gluons.set_learning_rate(ours.schedule.learning_rate(step))
        gluons.step(1)
    for name, value in other.model.weights().items():
        np.testing.assert_array_equal(ours.model.weights()[name], value)


def test_frozen_stages_and_the_necks_shift_stay_as_they_are():
    _, trainer = tiny_trainer("model.frozen_stages=1")
    before = trainer.model.weights()
    trainer.step(IMAGES, LABELS)
    after = trainer.model.weights()
    fixed = ("network.conv1.", "network.layer1.", "network.neck.beta")
    unchanged = {name for name in before if np.array_equal(before[name], after[name])}
    assert unchanged == {name for name in before if name.startswith(fixed)}


def test_a_loss_that_is_not_finite_stops_the_run():
    _, trainer = tiny_trainer()
    trainer.model.set_weights({"classifier.weight": np.full((5, 128), np.inf, np.float32)})
    with pytest.raises(gr.DataError, match=r"step 1: .* lower train\.learning_rate"):
        trainer.step(IMAGES, LABELS)


@pytest.mark.mxnet
def test_more_contexts_than_identities_are_refused():
    with pytest.raises(gr.DataError, match="5 devices cannot share batches of 4 identities"):
        tiny_trainer(contexts=[mx.cpu(index) for index in range(5)])


@pytest.mark.mxnet
def test_a_loaders_shards_make_the_same_step_as_the_whole_batch():
    contexts = [mx.cpu(0), mx.cpu(1), mx.cpu(2)]
    shards = gr.split_and_load((IMAGES, LABELS), contexts, group=2)
    whole, sharded = (tiny_trainer(contexts=contexts)[1] for _ in range(2))
    assert sharded.step(*zip(*shards, strict=True)) == whole.step(IMAGES, LABELS)
    with pytest.raises(gr.DataError, match="expected a shard on each"):
        sharded.step([IMAGES], [LABELS])


@pytest.mark.mxnet
def test_the_store_learns_of_all_its_keys_at_once(monkeypatch):
    init, calls = mx.kv.KVStore.init, []
    monkeypatch.setattr(mx.kv.KVStore, "init", lambda *given: calls.append(given) or init(*given))
    _, trainer = tiny_trainer(contexts=[mx.cpu(0), mx.cpu(1)])
    for _ in range(2):
        trainer.step(IMAGES, LABELS)
    assert len(calls) == 1

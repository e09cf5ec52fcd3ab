"""The link, loss and decision of each task, and the treatment of outliers."""

import numpy as np
import pytest

from evenhand.core.tasks import RegressionTask, clip_outliers, make_task, parse_task

TASKS = [make_task("binary"), make_task("multiclass", 4), RegressionTask(3.0, 2.0, -1.0, 9.0)]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_loss_gradient_is_link_less_targets(task):
    logits, other, direction = np.random.default_rng(0).normal(size=(3, 50, *task.output_shape))
    targets = task.apply_link(other)
    above, below = (task.compute_losses(logits + d * direction, targets) for d in (1e-5, -1e-5))
    expected = ((task.apply_link(logits) - targets) * direction).reshape(50, -1).sum(1)
    np.testing.assert_allclose((above - below) / 2e-5, expected, atol=1e-6)
    np.testing.assert_allclose(task.apply_link(task.invert_link(targets)), targets)
    assert parse_task(task.to_json()) == task


def test_multiclass_decision_equals_argmax_with_ties():
    logits = np.random.default_rng(0).integers(3, size=(2, 500, 6)).astype(np.float32)
    np.testing.assert_array_equal(make_task("multiclass", 6).decide(logits), logits.argmax(-1))


@pytest.mark.parametrize("seed", range(5))
def test_clipping_removes_outliers_and_keeps_skewed_tail(seed):
    rng = np.random.default_rng(seed)
    for values in (rng.lognormal(0, 1, 2000), rng.exponential(1, 2000) * (rng.random(2000) < 0.05)):
        assert clip_outliers(values).mean() == pytest.approx(values.mean(), rel=0.02)
        assert clip_outliers(np.r_[values, 1e9, 1e9]).mean() < 1.5 * values.mean()


def test_regression_bounds_are_no_single_label():
    labels = np.random.default_rng(0).normal(size=100)
    task = RegressionTask().fit(labels)
    assert labels.min() < task.low < task.high < labels.max()
    assert not np.isin([task.low, task.high], labels).any()

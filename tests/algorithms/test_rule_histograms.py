import numpy as np
import pytest

from otree_cli.algorithms.rule import histograms


@pytest.mark.parametrize("actions", [1, 3, 4, 9])
def test_compiled_sums_agree_with_numpy(actions):
    random = np.random.RandomState(actions)
    cells = np.where(random.rand(3, 9000) < 0.1, np.nan, random.randint(9, size=(3, 9000)))
    edges = np.array([1.0, 2.5, 6.0, 8.0])
    codes = np.array([histograms.bin_codes(line, edges, 4) for line in cells])
    assert (codes == edges.searchsorted(cells)).all()

    rewards = random.normal(size=(9000, actions))
    leads = rewards - rewards.mean(axis=1, keepdims=True)
    terms = np.column_stack([leads, np.ones(9000)])
    hot = np.eye(5)[codes]
    channels = histograms.channels_of(rewards)
    single = histograms.single_histograms(codes, channels, 5)
    assert single[: actions + 1] == pytest.approx(np.einsum("frb,rc->cfb", hot, terms))
    joint = histograms.joint_histograms(histograms.pair_sums(codes, channels, 5), 3)
    assert np.array_equal(joint[2, :, :, 0], joint[0, :, :, 2].swapaxes(1, 2))
    assert joint[:, : actions + 1] == pytest.approx(np.einsum("fra,grb,rc->fcagb", hot, hot, terms))

    rows = np.arange(0, 9000, 3)
    gaps = leads[rows, -1] - 0.5
    moments = histograms.moments_by_level(rewards, np.full(actions, 0.5), codes[1].astype(np.int32), 5, rows)
    assert np.allclose(moments[-1], [np.bincount(codes[1, rows], gaps**power) for power in range(3)])

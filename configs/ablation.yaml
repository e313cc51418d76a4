# When does the Offset Tree beat importance weighting? Each algorithm changes one or two of the things that
# the paper leaves open, starting from `offset` and `iw` as uci.yaml runs them.
name: ablation
kind: offline
seed: 0
repeats: 5
test_fraction: 0.3333
logging: uniform
log_sizes: [400, 8000]   # The larger is cut to a set's training rows.
datasets:
  # One action pays 1, and the others 0, as in the paper.
  - vehicle
  - yeast
  - page-blocks
  - satimage
  - pendigits
  # A fifth of those rewards are reversed.
  - {name: page-blocks, id: page-blocks-noisy, rewards: noisy}
  - {name: satimage, id: satimage-noisy, rewards: noisy}
  - {name: pendigits, id: pendigits-noisy, rewards: noisy}
  # The right action pays 0.65 on average, and the others 0.35.
  - {name: satimage, id: satimage-continuous, rewards: continuous}
  - {name: pendigits, id: pendigits-continuous, rewards: continuous}
  # Every action has its own chance to pay.
  - {name: synlinear, rows: 12000}
  - {name: syncurved, rows: 12000}
algorithms:
  - offset
  - {name: offset, id: offset-0, offset: 0}
  - {name: offset, id: offset-mean, offset: mean}
  - {name: offset, id: offset-mean-weights, offset: mean, weighting: sample_weight}
  - {name: offset, id: offset-shuffled, leaves: shuffled}
  - {name: offset, id: offset-one-sample, samples: 1}
  - {name: offset, id: offset-weights, weighting: sample_weight}
  - {name: offset, id: offset-logistic, learner: logistic, weighting: sample_weight}
  - {name: offset, id: offset-forests, learner: &forest {name: forest, n_estimators: 20}, weighting: sample_weight}
  - iw
  - {name: iw, id: iw-filter-tree, eliminations: 1}
  - {name: iw, id: iw-all-pairs, reduction: all-pairs}
  - {name: iw, id: iw-one-against-all, reduction: one-against-all}
  - {name: iw, id: iw-shuffled, leaves: shuffled}
  - {name: iw, id: iw-one-sample, samples: 1}
  - {name: iw, id: iw-weights, weighting: sample_weight}
  - {name: iw, id: iw-logistic, learner: logistic, weighting: sample_weight}
  - {name: iw, id: iw-forests, learner: *forest, weighting: sample_weight}

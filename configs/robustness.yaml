# Harder logs: noisy, rare and continuous rewards, and logging that is not uniform. The synthetic
# problems give logs of 30,000 rows, and their regret is against the optimal policy.
name: robustness
kind: offline
seed: 0
repeats: 3
test_fraction: 0.3333
datasets:
  - {name: synlinear, id: synlinear-noisy, rewards: noisy}
  - {name: synlinear, id: synlinear-rare, rewards: rare}
  - {name: synlinear, id: synlinear-continuous, rewards: continuous}
  - {name: synlinear, id: synlinear-skewed, logging: skewed}
  - {name: synlinear, id: synlinear-greedy, logging: epsilon-greedy}
  - {name: syncurved, id: syncurved-noisy, rewards: noisy}
  - {name: syncurved, id: syncurved-rare, rewards: rare}
  - {name: syncurved, id: syncurved-continuous, rewards: continuous}
  - {name: syncurved, id: syncurved-skewed, logging: skewed}
  - {name: syncurved, id: syncurved-greedy, logging: epsilon-greedy}
  - {name: pendigits, id: pendigits-noisy, rewards: noisy}
  - {name: pendigits, id: pendigits-rare, rewards: rare}
  - {name: pendigits, id: pendigits-continuous, rewards: continuous}
  - {name: pendigits, id: pendigits-skewed, logging: skewed}
  - {name: pendigits, id: pendigits-greedy, logging: epsilon-greedy}
algorithms:
  - auto
  - offset-forest
  - {name: argmax-per-action, id: ridge, learner: logistic}
  - {name: argmax-per-action, id: boosting, learner: boosting}
  - offset

# Open Bandit Pipeline's example on multiclass data (st-tech/zr-obp, examples/multiclass). The learners'
# settings are those of its example on synthetic data, since this one's own file of them was not to be had.
name: obp
kind: estimators
seed: 0
splits: 30
repeats: 5   # It has one log a split. More make our figures steadier.
test_fraction: 0.7
outcome: reward
logging: {name: epsilon-greedy, epsilon: 0.6, learner: {name: logistic, C: 100}}
target:
  name: epsilon-greedy
  epsilon: 0.1
  learner: {name: sklearn.ensemble.RandomForestClassifier, n_estimators: 30, max_depth: 5, min_samples_leaf: 10}
reward_model:
  name: sklearn.ensemble.GradientBoostingClassifier
  trained_on: log
  n_estimators: 30
  learning_rate: 0.01
  max_depth: 5
  min_samples_leaf: 10
datasets: [digits]
estimators: [dm, ips, snips, dr, sndr, switch-dr, shrinkage-dr]

# Uniform logging on RCV1, with linear learners. The features stay sparse throughout.
# First run `otree datasets fetch rcv1`, or give an svmlight sample with --datasets FILE.
name: rcv1-offline
kind: offline
seed: 0
repeats: 3
test_fraction: 0.3333
logging: uniform
datasets: [rcv1]
algorithms:
  - {name: offset, learner: logistic}
  - {name: argmax, learner: logistic}
  - {name: argmax-per-action, learner: logistic}
  - {name: iw, learner: logistic}
  - offset-linear
stand_in:
  name: rcv1-offline-sample
  note: A sample of RCV1, not the whole corpus. Its figures are not comparable with published ones.

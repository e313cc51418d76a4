# The Offset Tree paper's online experiment. First run `otree datasets fetch rcv1`,
# or give an svmlight sample of the corpus with --datasets FILE.
name: rcv1
kind: online
seed: 0
repeats: 10
datasets: [rcv1]
algorithms:
  - offset-linear
  - offset-realizable
  - offset-agnostic
  - {name: banditron, sweep: {gamma: [0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3]}}
  - perceptron
stand_in:
  name: rcv1-sample
  note: A sample of RCV1, not the whole corpus. Its figures are not comparable with published ones.

# The Banditron's synthetic streams (Kakade, Shalev-Shwartz and Tewari 2008), 10^6 rounds each.
# They are generated, so nothing is downloaded.
name: banditron
kind: online
seed: 0
repeats: 3
datasets: [synsep, synnonsep]
algorithms:
  - offset-linear
  - offset-realizable
  - offset-agnostic
  - {name: banditron, sweep: {gamma: [0.0003, 0.001, 0.003, 0.006, 0.014, 0.03, 0.1]}}
  - perceptron

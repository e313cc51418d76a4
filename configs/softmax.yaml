# Linear learners on logs from a classifier, as a live system would leave them. POEM was made for these.
name: softmax
kind: offline
seed: 0
repeats: 5
test_fraction: 0.3333
logging: {name: softmax, temperature: 2}
datasets: [ecoli, glass, optdigits, page-blocks, pendigits, satimage, vehicle, yeast]
algorithms:
  - poem
  - {name: poem, id: poem-smoothed, smoothing: 0.1}
  - {name: offset, learner: logistic, weighting: sample_weight}
  - {name: iw, learner: logistic, weighting: sample_weight}
  - {name: argmax-per-action, id: ridge, learner: logistic}

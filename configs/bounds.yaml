# The three regret bounds, as exact sums on random finite problems. Each repeat draws a problem and
# trains on logs of each size, and then spoils an optimal learner. The worst cases run once.
name: bounds
kind: bounds
seed: 0
repeats: 10
actions: [2, 3, 4, 5, 7, 8, 13, 16, 25, 32]
log_sizes: [30, 300, 3000, 30000]
algorithms:
  - offset
  - argmax
  - {name: iw, sweep: {eliminations: [1, 2, 4]}}

# How well can a log tell a policy's error? After Dudík, Langford and Li (2011): half of each set trains a
# linear classifier and a ridge model of each action's loss, and the other half is logged 500 times.
name: estimators
kind: estimators
seed: 0
repeats: 500
test_fraction: 0.5
logging: uniform
target: greedy
datasets:
  - ecoli
  - glass
  - letter
  - optdigits
  - page-blocks
  - pendigits
  - vehicle
  - yeast
  # Not in the paper: uneven weights, which the later estimators were made for.
  - {name: vehicle, id: vehicle-softmax, logging: softmax, target: {name: softmax, temperature: 1}}
  - {name: yeast, id: yeast-softmax, logging: softmax, target: {name: epsilon-greedy, epsilon: 0.2}}
estimators: [dm, ips, snips, dr, sndr, switch-dr, shrinkage-dr, log-smoothing]

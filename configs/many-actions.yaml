# Accuracy against the number of actions, on WordNet's definitions. Each log has a million rows, from a
# system that mostly plays one of its ten best guesses. timings.csv has the seconds to fit and to decide.
name: many-actions
kind: offline
seed: 0
repeats: 1
test_fraction: 0.0974
logging: incumbent
datasets:
  - {name: wordnet-67, draws: 1000000}
  - {name: wordnet-240, draws: 1000000}
  - {name: wordnet, id: wordnet-886, draws: 1000000}
algorithms:
  - shortlist
  - {name: shortlist, id: flat, candidates: all}
  - offset-linear

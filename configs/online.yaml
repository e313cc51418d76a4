# Online play on dense rows. `auto` picks kernel-ucb for them.
name: online
kind: online
seed: 0
repeats: 3
datasets: [letter, pendigits, satimage, optdigits, page-blocks, yeast, vowel]
algorithms: [auto, linucb, lints, squarecb, epsilon-greedy, shortlist, offset-linear]

# Online play beside Vowpal Wabbit, as in "A Contextual Bandit Bake-off" (Bietti, Agarwal and Langford, JMLR 2021).
# Give a folder of labelled sets, such as that paper's, with --datasets FOLDER. It needs the `bench` extra.
name: bakeoff
kind: online
seed: 0
repeats: 3
horizon: 5000
datasets: [pendigits, satimage, vowel, yeast]
algorithms:
  - auto
  - name: ./vowpal_wabbit.py:VowpalWabbit
    id: vowpal-wabbit
    flags: --regcbopt --mellowness 0.001
    sweep: {standardise: [false, true]}

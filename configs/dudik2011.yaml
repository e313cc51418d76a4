# The protocol of Dudík, Langford and Li (2011), whose table has figures for the Offset Tree.
name: dudik2011
kind: offline
seed: 0
repeats: 30
test_fraction: 0.3
logging: uniform
datasets: [ecoli, letter, optdigits, page-blocks, pendigits, satimage, yeast]
algorithms: [offset, dr]

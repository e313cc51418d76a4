# The published claims that `otree reproduce` tests. Figures are errors, so lower is better.
#
# test: value    the mean error over `datasets` is within `tolerance` of `published`
#       at_most  it is no more than `tolerance` above it
#       better   `algorithm` errs less than `rival`
#       slope    the slope of log error against log rounds, over the last tenfold, is within `tolerance`
#       setting  the best value in a sweep is within a factor `tolerance` of `published`
#       bound    no case breaks the algorithm's regret bound
#       tight    some case reaches the bound, at every number of actions
#       closed_form  on every set, the measured RMSE over its closed form is within `tolerance` of `published`

# The Offset Tree paper's claims open the page. The others have one line there for each of these tables.
paper: BL09
tables:
  "Errors of the Offset Tree (Dudík and others 2011)": [dudik2011]
  "Orderings of estimators (Dudík and others 2011)": [dudik2011-estimators]
  "Errors of the Banditron (Kakade and others 2008)": [banditron, rcv1]

sources:
  BL09: >-
    Beygelzimer and Langford, "The Offset Tree for Learning with Partial Labels", KDD 2009. Its own result
    table was not available, so its claims are tested as orderings and bounds, and none of its figures is
    quoted. It also proves that no reduction to binary classification has a better factor than k - 1; a
    program can show only that the Offset Tree attains that factor.
  DLL11: >-
    Dudík, Langford and Li, "Doubly Robust Policy Evaluation and Learning", 2011 (arXiv 1103.4601): C4.5 (J48)
    nodes, uniform logging, a 70/30 split and 30 runs. These values are second-hand, read in a third party's
    notes on the paper, which omit glass and vehicle. The doubly robust figure is the mean of .326, .472,
    .178, .053, .096, .186 and .591. Our `dr` imputes with a blend of ridge and a forest, so its row asks
    only that it be no worse. The paper's table of estimators is second-hand too, and so is its protocol.
    The sizes in it depend on its classifier, where ours is a logistic regression, so each pair of unequal
    figures is tested as an ordering. IPS and doubly robust are both unbiased, so an ordering of their
    measured biases is chance, there as here.
  IPS: >-
    The variance of an importance-weighted mean, summed over the held-out rows. Under uniform logging, an RMSE
    from 500 logs has a standard error of about 3%, and the tolerance is three of those.
  KST08: >-
    Kakade, Shalev-Shwartz and Tewari, "Efficient Bandit Algorithms for Online Multiclass Prediction", 2008,
    section 5. The Banditron is taken at its best gamma.
    Their Reuters set has 673,768 documents and 346,810 word features; scikit-learn's
    RCV1 has 47,236 TF-IDF features, so those two rows have a wide tolerance. A sample of the corpus is not
    comparable with published figures for the whole, and is used for the ordering alone.

claims:
  - {claim: "Offset Tree regret is at most (k - 1) times binary regret", source: BL09, experiment: bounds, test: bound, algorithm: offset}
  - {claim: "The Offset Tree attains its bound", source: BL09, experiment: bounds, test: tight, algorithm: offset}
  - {claim: "Argmax regret is at most the root of 2k times squared-error regret", source: BL09, experiment: bounds, test: bound, algorithm: argmax}
  - {claim: "Argmax regression attains its bound", source: BL09, experiment: bounds, test: tight, algorithm: argmax}
  - {claim: "Importance weighting regret is at most 4k times binary regret", source: BL09, experiment: bounds, test: bound, algorithm: iw}

  - {claim: "UCI: the Offset Tree beats argmax with one regressor", source: BL09, experiment: uci, test: better, algorithm: offset, rival: argmax}
  - {claim: "UCI: the Offset Tree beats argmax with a regressor for each action", source: BL09, experiment: uci, test: better, algorithm: offset, rival: argmax-per-action}
  - {claim: "UCI: the Offset Tree beats importance weighting", source: BL09, experiment: uci, test: better, algorithm: offset, rival: iw}

  - &table {claim: "Offset Tree on ecoli", source: DLL11, experiment: dudik2011, test: value, algorithm: offset, datasets: [ecoli], published: 0.340, tolerance: 0.04}
  - {<<: *table, claim: "Offset Tree on letter", datasets: [letter], published: 0.584}
  - {<<: *table, claim: "Offset Tree on optdigits", datasets: [optdigits], published: 0.325}
  - {<<: *table, claim: "Offset Tree on page-blocks", datasets: [page-blocks], published: 0.045}
  - {<<: *table, claim: "Offset Tree on pendigits", datasets: [pendigits], published: 0.150}
  - {<<: *table, claim: "Offset Tree on satimage", datasets: [satimage], published: 0.210}
  - {<<: *table, claim: "Offset Tree on yeast", datasets: [yeast], published: 0.590}
  - {claim: "Doubly robust Filter Tree, mean of those seven", source: DLL11, experiment: dudik2011, test: at_most, algorithm: dr, published: 0.272, tolerance: 0.02}

  - {claim: "Perceptron on synnonsep", source: KST08, experiment: banditron, test: value, algorithm: perceptron, datasets: [synnonsep], published: 0.10, tolerance: 0.015}
  - {claim: "Banditron on synnonsep", source: KST08, experiment: banditron, test: value, algorithm: banditron, datasets: [synnonsep], published: 0.13, tolerance: 0.025}
  - {claim: "Perceptron error on synsep falls as 1/t (slope)", source: KST08, experiment: banditron, test: slope, algorithm: perceptron, datasets: [synsep], published: -1, tolerance: 0.1}
  - {claim: "The Banditron's best gamma on synnonsep", source: KST08, experiment: banditron, test: setting, algorithm: banditron, datasets: [synnonsep], published: 0.006, tolerance: 3}
  - {claim: "The Banditron's best gamma on synsep", source: KST08, experiment: banditron, test: setting, algorithm: banditron, datasets: [synsep], published: 0.014, tolerance: 3}

  - {claim: "RCV1 sample: the online Offset Tree beats the Banditron", source: BL09, experiment: rcv1-sample, test: better, algorithm: offset-realizable, rival: banditron}
  - {claim: "RCV1: the online Offset Tree beats the Banditron", source: BL09, experiment: rcv1, test: better, algorithm: offset-realizable, rival: banditron}
  - {claim: "Perceptron on RCV1", source: KST08, experiment: rcv1, test: value, algorithm: perceptron, published: 0.053, tolerance: 0.03}
  - {claim: "Banditron on RCV1", source: KST08, experiment: rcv1, test: value, algorithm: banditron, published: 0.163, tolerance: 0.03}

  - {claim: "IPS's RMSE over its closed form, on the paper's set where they differ most", source: IPS, experiment: dudik2011-estimators, test: closed_form, algorithm: ips,
     datasets: &sets [ecoli, glass, letter, optdigits, page-blocks, pendigits, vehicle, yeast], published: 1, tolerance: 0.1}

# Each pair of unequal figures in a column of this table is a claim.
estimators:
  source: DLL11
  experiment: dudik2011-estimators
  datasets: *sets
  bias:
    dm:  [0.129, 0.147, 0.213, 0.175, 0.063, 0.208, 0.281, 0.193]
    ips: [0.004, 0.003, 0, 0, 0, 0, 0, 0.006]
    dr:  [0.002, 0.001, 0.001, 0, 0, 0, 0.001, 0.007]
  rmse:
    dm:  [0.129, 0.147, 0.213, 0.175, 0.063, 0.208, 0.281, 0.193]
    ips: [0.137, 0.194, 0.049, 0.023, 0.012, 0.015, 0.062, 0.099]
    dr:  [0.101, 0.142, 0.030, 0.023, 0.011, 0.016, 0.058, 0.076]

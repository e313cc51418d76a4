"""Compare two algorithms over repeated splits of one data set."""

import numpy as np

from otree_cli.core.arrays import Floats


def paired_sign(differences: Floats, overlap: float) -> int:
    """1 or -1 if the mean difference is above or below zero at the 5% level, and else 0.

    Splits of one set share rows, which a plain t-test takes for independent evidence. Nadeau and Bengio
    (2003) correct the variance by `overlap`, the number of test rows over the number of training rows.
    """
    from scipy.stats import t

    count = len(differences)
    if count < 2:
        return 0
    error = np.sqrt((1 / count + overlap) * differences.var(ddof=1))
    significant = abs(differences.mean()) > t.ppf(0.975, count - 1) * error + 1e-12
    return int(np.sign(differences.mean())) if significant else 0

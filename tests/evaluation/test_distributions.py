import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from otree_cli.evaluation.distributions import range_quantile, student_quantile, student_tail


@given(st.floats(0, 30), st.floats(1, 5000))
def test_students_tail_is_scipys(t, freedom):
    assert student_tail(t, freedom) == pytest.approx(stats.t.sf(t, freedom), rel=1e-7, abs=0)


@given(st.floats(0.1, 6), st.floats(1, 99.9))
def test_students_quantile_is_scipys(z, freedom):
    assert student_quantile(z, freedom) == pytest.approx(stats.t.isf(stats.norm.sf(z), freedom), rel=1e-7)


def test_the_tail_of_an_endless_statistic_is_0():
    assert student_tail(1e300, 9) == student_tail(np.inf, 9) == 0


@pytest.mark.parametrize("count", [2, 5, 200])
def test_the_range_is_scipys(count):
    assert range_quantile(0.95, count) == pytest.approx(stats.studentized_range.ppf(0.95, count, np.inf))

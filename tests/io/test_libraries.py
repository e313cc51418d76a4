"""What scikit-learn and numba expect of their users."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numba.core import caching, config
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from otree_cli import ArgmaxRegression, InputError, OffsetTree, Shortlist
from otree_cli.core.compiling import kernel
from otree_cli.learners.sklearn_adapter import SklearnLearner


@pytest.mark.parametrize("kind", [OffsetTree, ArgmaxRegression, Shortlist])
def test_a_policy_has_a_score_feature_names_and_the_sparse_tag(kind, trial):
    log = trial[["score"]], trial.action, trial.reward, trial.propensity
    policy = kind(random_state=np.random.default_rng(0)).fit(*log)
    assert policy.feature_names_in_.tolist() == ["score"]
    assert policy.score(*log) == pytest.approx(trial.reward[policy.predict(log[0]) == trial.action].mean())
    assert policy.score(*log) > 0.8
    assert get_tags(policy).input_tags.sparse
    assert not hasattr(policy.fit(log[0].to_numpy(), *log[1:]), "feature_names_in_")


def test_a_generator_seeds_a_policy(trial):
    features = pd.DataFrame(np.random.RandomState(0).randn(400, 3))

    def actions(seed):
        policy = OffsetTree(LogisticRegression(), samples=1, random_state=np.random.default_rng(seed))
        return (
            policy.fit(features, trial.action, trial.reward, np.linspace(0.1, 1, 400))
            .predict(features)
            .tolist()
        )

    assert actions(0) == actions(0) != actions(1)


def search(estimator):
    return GridSearchCV(estimator, {}, cv=2, scoring="neg_log_loss")


WRAPPERS = {
    "nested pipelines": lambda inner: make_pipeline(StandardScaler(), make_pipeline(StandardScaler(), inner)),
    "search": search,
    "search of a pipeline": lambda inner: search(make_pipeline(StandardScaler(), inner)),
    "pipeline to a search": lambda inner: make_pipeline(StandardScaler(), search(inner)),
}


@pytest.mark.filterwarnings("ignore:.*sample_weight")
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_weights_reach_the_estimator_inside(wrapper):
    labels = np.arange(40) % 4 == 0
    rows = np.arange(40)
    features = np.zeros((40, 1))
    learner = SklearnLearner(WRAPPERS[wrapper](LogisticRegression()))
    learner.check_weights("")
    fitted = learner.classifier(features, rows, labels, np.where(labels, 9.0, 1), 0).estimator
    assert fitted.predict_proba(features[:1])[0, 1] == pytest.approx(0.75, abs=0.01)
    with pytest.raises(InputError, match="KNeighborsClassifier takes no sample weights"):
        SklearnLearner(WRAPPERS[wrapper](KNeighborsClassifier())).check_weights("")


def test_an_estimator_without_the_sparse_tag_is_given_dense_rows():
    labels = np.arange(20) % 2 == 0
    rows = np.arange(20)
    features = sparse.csr_matrix(np.column_stack([labels, ~labels]) * 1.0)
    fitted = SklearnLearner(GaussianNB()).classifier(features, rows, labels, None, 0)
    assert ((fitted.score(features, rows) > 0) == labels).all()


@pytest.mark.slow
def test_a_cached_kernel_follows_an_edit_two_calls_down():
    def module(name, body, imports=""):
        start = f"from otree_cli.core.compiling import kernel\n{imports}\n"
        Path(f"{name}.py").write_text(f"{start}@kernel\ndef {name}(): return {body}\n")

    module("outer", "middle()", "from middle import middle")
    module("middle", "inner()", "from inner import inner")
    command = [sys.executable, "-Bc", "from outer import outer; print(outer())"]
    for number in (1, 22):
        module("inner", number)
        assert int(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": "built"})) == number
        assert list(Path("built").rglob("outer*.nbi"))


@pytest.mark.slow
def test_a_cached_kernel_loads_without_the_compiler_and_others_still_compile():
    Path("own.py").write_text(
        "import sys, numba, numpy as np\n"
        "from otree_cli.core.compiling import kernel\n"
        "@kernel\n"
        "def ones(): return np.ones(3)\n"
        "print(ones().sum(), 'scipy.linalg' in sys.modules, numba.njit(lambda: len(ones()))())\n"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": "built"}
    outputs = [subprocess.check_output([sys.executable, "own.py"], env=env).split() for _ in range(2)]
    assert outputs == [[b"3.0", b"True", b"3"], [b"3.0", b"False", b"3"]]


def test_with_no_folder_for_the_cache_a_note_names_the_remedy(monkeypatch, caplog):
    assert kernel(lambda: 1)() == 1
    assert not caplog.text
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert [kernel(lambda: 1)(), kernel(lambda: 2)()] == [1, 2]
    assert caplog.text.count("Set NUMBA_CACHE_DIR") == 1


def test_a_compiler_cache_that_cannot_be_written_is_named(otree, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setenv("NUMBA_CACHE_DIR", "built")
    monkeypatch.setattr(config, "CACHE_DIR", str(Path("built").absolute()))
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_index", full)
    compiled = kernel(lambda: 1)
    monkeypatch.setattr("otree_cli.io.source.detect_format", lambda *_: compiled())
    assert "compiler's cache in built: No space left" in otree("fit log --out p.otree", code=2).stderr

"""What `benchmarks.waiting` times, and what it times each beside. `waiting_inputs` writes their files."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.shared import OTREE, PEER

_TIME_A_CALL = """
import sys, timeit, warnings
warnings.simplefilter("ignore")
import numpy as np, pandas as pd, otree_cli
exec(sys.argv[1])
timer = timeit.Timer(sys.argv[2], globals=globals())
seconds = timer.timeit(1)
print(min(seconds, timer.timeit(1)) if seconds < 8 else seconds)
"""
"""A second call leaves out the imports and the loading of kernels, where those would be much of the time."""


class Timed(NamedTuple):
    name: str
    command: tuple[str, ...]
    prints_seconds: bool = False


class Entry(NamedTuple):
    ours: Timed
    baseline: Timed


def otree(arguments: str, name: str = "") -> Timed:
    return Timed(f"`{name or arguments}`", (*OTREE, *shlex.split(arguments)))


def fit(options: str, name: str = "") -> Timed:
    return otree(f"fit {options} --out new/policy.otree", name or f"fit {options.removeprefix('log.csv ')}")


def predict(options: str = "", policy: str = "auto") -> Timed:
    return otree(
        f"predict {policy}.otree later.csv {options} --out new/out.csv", f"predict {options}".strip()
    )


def script(name: str, code: str) -> Timed:
    return Timed(name, (sys.executable, "-c", f"import pandas as pd\n{code}"))


def call(name: str, setup: str, statement: str) -> Timed:
    return Timed(name, (sys.executable, "-c", _TIME_A_CALL, setup, statement), prints_seconds=True)


FITTED_FIRST = [
    otree("fit log.csv --action-cost a=0.01 --action-cost b=0.02 --out auto.otree"),
    otree("fit log.csv --algo rule --out rule.otree"),
    otree("fit log.vw --algo shortlist --out text.otree"),
]
_HERE = Path(__file__).parent
_UCI = shlex.quote(str(_HERE.parent / "configs/uci.yaml"))
_FIT = fit("log.csv", "fit")
_READ = script("`read_csv`", "pd.read_csv('later.csv')")
_READ_DATED = script("`read_csv`", "pd.read_csv('dated.csv')")
_READ_DATABASE = script(
    "`read_sql`", "import sqlite3; pd.read_sql('SELECT * FROM events', sqlite3.connect('live.db'))"
)
_START = script("`import pandas`", "")
_LIGHTGBM = Timed(
    "LightGBM", (sys.executable, str(_HERE / "lightgbm_peer.py"), "log.csv", "new/model", "100")
)
_VW = Timed("Vowpal Wabbit", (*PEER, "--cb", "4", "--cb_force_legacy", "-d", "log.vw", "-f", "new/model"))
_VW_TEST = Timed(
    "Vowpal Wabbit", (*PEER, "--cb", "4", "--cb_force_legacy", "-t", "-d", "log.vw", "-p", "new/p")
)
_TREES = """
from sklearn.tree import DecisionTreeClassifier
table = pd.read_csv('labelled.csv')
for _ in range({}):
    rows = table.sample(frac=2 / 3)
    DecisionTreeClassifier(min_samples_leaf=20).fit(rows.select_dtypes('number'), rows.label)
"""
_VW_ONLINE = """
from vowpalwabbit import Workspace
table = pd.read_csv('labelled.csv')
labels = table.pop('label').factorize()[0] + 1
marks = {name: ':' if column.dtype.kind in 'if' else '=' for name, column in table.items()}
cells = [name + mark + table[name].fillna(0).astype(str) for name, mark in marks.items()]
open('new/set.vw', 'w').writelines(f"{label} | {' '.join(row)}\\n" for label, *row in zip(labels, *cells))
for _ in range(4):
    Workspace(f'--quiet --cbify {labels.max()} -d new/set.vw').run_parser()
"""

COMMANDS = [
    Entry(_FIT, _LIGHTGBM),
    Entry(fit("log.csv --report new/report.html", "fit --report"), _FIT),
    Entry(fit("log.csv --by region"), _FIT),
    Entry(fit("log.csv --action-cost a=0.01 --action-cost b=0.02", "fit --action-cost"), _FIT),
    Entry(fit("returns.csv --guardrail returned<=0.01", "fit --guardrail"), _FIT),
    Entry(fit("log.csv --propensity estimate"), _FIT),
    Entry(fit("log.csv --algo rule"), _FIT),
    Entry(fit("dated.csv", "fit`, with `customer_id` and `time"), _FIT),
    Entry(
        fit("totals.csv --weight count", "fit --weight"),
        fit("log.csv --features region,age", "fit --features"),
    ),
    Entry(fit("log.parquet", "fit log.parquet"), _FIT),
    Entry(fit("log.csv --algo shortlist"), _READ),
    Entry(fit("log.csv --algo offset-linear"), _READ),
    Entry(
        fit("dated.csv --algo shortlist", "fit --algo shortlist`, with `customer_id` and `time"), _READ_DATED
    ),
    Entry(fit("log.vw --algo shortlist"), _VW),
    Entry(fit("log.jsonl", "fit log.jsonl"), script("`read_json`", "pd.read_json('log.jsonl', lines=True)")),
    Entry(fit("live.db"), _READ_DATABASE),
    Entry(otree("evaluate auto.otree later.csv", "evaluate"), _READ),
    Entry(otree("evaluate auto.otree later.csv --report new/report.html", "evaluate --report"), _READ),
    Entry(otree("evaluate live.db"), _READ_DATABASE),
    Entry(otree("admin export live.db --out new/log.csv", "admin export"), _READ_DATABASE),
    Entry(predict(), _READ),
    Entry(predict("--scores"), _READ),
    Entry(predict("--budget 100"), _READ),
    Entry(predict("--keep all --epsilon 0.1"), _READ),
    Entry(otree("predict text.otree log.vw --out new/out.csv", "predict log.vw"), _VW_TEST),
    Entry(otree("explain auto.otree", "explain"), _START),
    Entry(otree("explain rule.otree --sql", "explain --sql"), _START),
    Entry(
        otree("simulate labelled.csv --out new/log.csv", "simulate"),
        script("`read_csv`, `to_csv`", "pd.read_csv('labelled.csv').to_csv('new/log.csv')"),
    ),
    Entry(
        otree("compare --algos offset,argmax,iw --datasets labelled.csv --repeats 2 --out new", "compare"),
        script("scikit-learn's trees", _TREES.format(6)),
    ),
    Entry(
        otree(
            "compare --online --algos auto,thompson --datasets labelled.csv --repeats 2 --out new",
            "compare --online",
        ),
        script("Vowpal Wabbit", _VW_ONLINE),
    ),
    Entry(
        otree(
            f"run {_UCI} --datasets labelled.csv --repeats 2 --out new",
            "run",
        ),
        script("scikit-learn's trees", _TREES.format(10)),
    ),
]

_FRAME = "log = pd.read_parquet('later.parquet'); policy = otree_cli.load_policy('auto.otree')"
_READ_HERE = call("`read_csv`", "", "pd.read_csv('later.csv')")
_ROWS = f"{_FRAME}; log = log[: len(log) // 1000]; rows = log.to_dict('records')"
_DECIDE = call("`decide`", _ROWS, "for row in rows: policy.decide(row)")
_LIVE = """
log = pd.read_parquet('later.parquet')
rows = log[: len(log) // 100].drop(columns=['action', 'propensity', 'reward']).fillna(0).to_dict('records')
"""
_LIVE_OURS = """
policy = otree_cli.new_policy(actions=['a', 'b', 'c', 'd'])
for number, row in enumerate(rows):
    action, chance = policy.decide(row)
    policy.learn(row, action, number % 2, chance)
"""
_LIVE_VW = """
from vowpalwabbit import Workspace
peer = Workspace('--quiet --cb_explore 4')
for number, row in enumerate(rows):
    text = '| ' + ' '.join(f"{name}{'=' if type(cell) is str else ':'}{cell}" for name, cell in row.items())
    chances = peer.predict(text)
    peer.learn(f'{chances.index(max(chances)) + 1}:{-(number % 2)}:{max(chances)} {text}')
"""
FUNCTIONS = [
    Entry(
        call("`fit(read_csv(...))`", "", "otree_cli.fit(pd.read_csv('log.csv'))[0].save('new/policy.otree')"),
        call(
            "LightGBM",
            f"sys.path.append({str(_HERE)!r}); import lightgbm_peer",
            "lightgbm_peer.main('log.csv', 'new/model', '100')",
        ),
    ),
    Entry(call("`evaluate(policy, frame)`", _FRAME, "otree_cli.evaluate(policy, log)"), _READ_HERE),
    Entry(call("`predict(policy, frame)`", _FRAME, "otree_cli.predict(policy, log)"), _READ_HERE),
    Entry(
        call(
            "`policy.predict(one row)`",
            f"{_ROWS}; frames = [log[n : n + 1] for n in range(len(log))]",
            "for frame in frames: policy.predict(frame)",
        ),
        _DECIDE,
    ),
    Entry(
        call("`new_policy()`: `decide`, `learn`", _LIVE, _LIVE_OURS), call("Vowpal Wabbit", _LIVE, _LIVE_VW)
    ),
]

_MATRIX = """
log = pd.read_parquet('log.parquet')
log = log[: len(log) // 10]
X = log.filter(regex='^m|age|spend').to_numpy()
feedback = log.action.to_numpy(), log.reward.to_numpy(), log.propensity.to_numpy()
by_action = log.groupby('action').indices.values()
from sklearn import ensemble, linear_model, tree
"""


def _class(name: str, peer: str, model: str) -> Entry:
    """Each fits and then predicts. The peer has a regression for each action."""
    statement = f"otree_cli.{name}(random_state=0).fit(X, *feedback).predict(X)"
    regressions = f"for own in by_action: {model}.fit(X[own], feedback[1][own]).predict(X)"
    return Entry(call(f"`{name}`", _MATRIX, statement), call(f"scikit-learn's {peer}", _MATRIX, regressions))


_TREE = ("trees", "tree.DecisionTreeRegressor(min_samples_leaf=20)")
_BOOSTING = ("boosting", "ensemble.HistGradientBoostingRegressor()")
_DESCENT = ("SGD", "linear_model.SGDRegressor(max_iter=1)")
CLASSES = [
    _class("OffsetTree", *_TREE),
    _class("RulePolicy", *_TREE),
    _class("OffsetForest", "extra-trees", "ensemble.ExtraTreesRegressor(min_samples_leaf=20, n_jobs=-1)"),
    _class("AutoPolicy", *_BOOSTING),
    _class("DoublyRobust", *_BOOSTING),
    _class("Thompson", *_DESCENT),
    _class("LinUCB", *_DESCENT),
    _class("Shortlist", *_DESCENT),
]

_SERVE = f"""
sys.path.append({str(_HERE.parent)!r})
import atexit, contextlib
from benchmarks.serving import WAIT, Service, load
events = len(pd.read_parquet('log.parquet')) // 100
stack = contextlib.ExitStack()
atexit.register(stack.close)
"""
SERVICE = [
    Entry(
        call(
            "`serve`: rank, reward",
            f"{_SERVE}port = stack.enter_context(Service.on('new/live.db', WAIT)).port",
            "load(port, events, 10)",
        ),
        call(
            "an empty route",
            f"{_SERVE}port = stack.enter_context(Service('-m', 'benchmarks.serving', 'empty')).port",
            "load(port, events, 10)",
        ),
    )
]
ENTRIES = [*COMMANDS, *FUNCTIONS, *CLASSES, *SERVICE]

"""The manual's commands and examples run as written, and its names and defaults are the code's."""

import doctest
import inspect
import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
import yaml

import otree_cli
from otree_cli import algorithms
from otree_cli.algorithms import offset, registry
from otree_cli.cli.main import app
from otree_cli.evaluation.report import Report
from otree_cli.experiments.results import Results
from otree_cli.storage import tags

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "data/README.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md"))),
]
RUN_APART = {
    "docs/warehouse.md",
    "docs/your-own-log.md",
    "docs/your-own-parts.md",
    "docs/serving.md",
    "docs/vowpal-wabbit.md",
}
"""Each has a test that also checks what its commands print: here, in service/ and in io/."""
SMALLER = {
    "compare": "--datasets ecoli --repeats 1 --jobs 1",
    "run": "--datasets ecoli --repeats 1 --jobs 1",
    "reproduce": "--check --only bounds --jobs 1",
}
"""Options that shorten the long commands."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("otree ")]


def without_digits(text):
    """Another processor may round another way."""
    return re.sub(r"\d+", "0", text)


@pytest.mark.slow
def test_the_walk_through(otree):
    page = "docs/your-own-log.md"
    exec(*blocks(page, "python"), {})
    outputs = [otree("", *words).stdout for words in commands(page)]
    assert without_digits(outputs[0]).endswith(without_digits(*blocks(page, "text")))
    assert without_digits(*blocks(page, "sql")) in map(without_digits, outputs)
    assert sum("A gain was shown" in " ".join(output.split()) for output in outputs) == 4


def test_the_warehouse_recipe(otree):
    duckdb = pytest.importorskip("duckdb")
    random = np.random.default_rng(0)
    start = pd.Timestamp("2026-03-01")
    users = pd.DataFrame({"user_id": 10_000 + np.arange(4000), "country": random.choice(["de", "fr"], 4000)})
    users.assign(signed_up_at=start - pd.Timedelta("400D")).to_csv("users.csv", index=False)
    tests = [
        users[["user_id"]].assign(
            experiment_id=name,
            variant=random.choice(["control", "new"], 4000),
            assigned_at=start + pd.to_timedelta(random.integers(20 * 24, size=4000), "h"),
        )
        for name in ("checkout", "search")
    ]
    first = tests[0]
    again = first[:500].assign(variant="control", assigned_at=first.assigned_at + pd.Timedelta("1D"))
    pd.concat([again, *tests]).to_csv("assignments.csv", index=False)
    events = first.loc[first.index.repeat(random.poisson(random.gamma(2, 4, 4000)))]
    hours = random.integers(-40 * 24, 30 * 24, len(events))
    events = events.assign(bought_at=events.assigned_at + pd.to_timedelta(hours, "h"), hours=hours)
    events["amount"] = np.where((events.variant == "new") & (hours >= 0), 12, 10)
    events = events[events.bought_at <= start + pd.Timedelta("30D")]
    events[["user_id", "bought_at", "amount"]].to_csv("events.csv", index=False)

    duckdb.execute(*blocks("docs/warehouse.md", "sql"))
    log = pd.read_csv("log.csv").set_index("user_id").sort_index()
    complete = first[first.assigned_at + pd.Timedelta("14D") <= events.bought_at.max()].set_index("user_id")
    assert log.variant.to_dict() == complete.variant.to_dict()
    for name, low, high in (("revenue", 0, 14), ("revenue_before", -28, 0)):
        sums = events[events.hours.between(24 * low, 24 * high - 1)].groupby("user_id").amount.sum()
        assert log[name].tolist() == sums.reindex(log.index, fill_value=0).tolist()
    lift = otree(" ".join([*commands("docs/warehouse.md")[0], "--json"]))["lifts"]["new"]
    assert 0 < lift["low"] < 0.2 < lift["high"]


def add_rewards(path):
    rows = pd.read_csv(path, keep_default_na=False, dtype=str)
    rows.assign(reward=1 * (rows.action == rows.policy_action)).to_csv(path, index=False)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page not in RUN_APART])
@pytest.mark.slow
def test_each_other_pages_commands(otree, log, page, monkeypatch):
    monkeypatch.setattr(Results, "figure_files", lambda *_: {})
    arms = {"control": log[log.action == "None"], "mail": log[log.action == "mail"]}
    with pd.ExcelWriter("trial.xlsx") as book:
        for name, rows in arms.items():
            rows[["age", "reward"]].to_excel(book, sheet_name=name, index=False)
            rows[["age", "reward"]].to_csv(f"{name}.csv", index=False)
    Path("totals.csv").write_text(blocks("docs/inputs.md", "text")[0])
    otree_cli.fit(log, algo="shortlist")[0].save("policy.otree")
    log[["age", "city", "income"]].assign(customer_id=log.index).to_csv("customers.csv", index=False)
    for folder in ("uci", "best") if page == "docs/tables-and-figures.md" else ():
        shutil.copytree(ROOT / "results" / folder, f"results/{folder}")
    for words in commands(page):
        if words[0] == "evaluate":
            add_rewards(words[-1])
        if words[0] == "reproduce":
            words += ["--out", ROOT / "results"]
        result = otree("", *words, *SMALLER.get(words[0], "").split())
        assert result.output
        assert "No verdict" not in result.output


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_flags_in_the_text_exist(page):
    known = typer.main.get_command(app).commands
    known |= {f"admin {name}": command for name, command in known["admin"].commands.items()}
    options = [own for command in known.values() for own in command.params]
    flags = {flag for own in options for flag in own.opts + own.secondary_opts}
    text = re.sub(r"(?s)```.*?```", "", (ROOT / page).read_text(encoding="utf-8"))
    for name, rest in re.findall(r"`otree ((?:admin )?[a-z]+)([^`]*)`", text):
        own = {flag for option in known[name].params for flag in option.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= own
    if page not in ("docs/vowpal-wabbit.md", "docs/benchmarks.md"):  # These have Vowpal Wabbit's too.
        assert set(re.findall(r"`(--[\w-]+)", text)) - flags <= {"--ect", "--cb", "--cb_adf"}
    for module in set(re.findall(r"python -m benchmarks\.([a-z_]+)", text)):
        assert (ROOT / f"benchmarks/{module}.py").is_file()


def test_the_table_of_algorithms_has_each_ones_defaults():
    table = re.findall(
        r"(?m)^\| `([a-z-]+)` \| (?:`[A-Z]|commands)(.*)", (ROOT / "docs/algorithms.md").read_text("utf-8")
    )
    assert {name for name, _ in table} == set(registry.ALGORITHMS)
    for name, row in table:
        algorithm = registry.ALGORITHMS[name].load()()
        assert ("scores" in row.split("|")[1]) == algorithm.estimates_rewards
        stated = yaml.safe_load("\n".join(re.findall(r"`(\w+: [^`]+)`", row))) or {}
        stated.pop("learner", None)
        assert stated == {key: getattr(algorithm, key) for key in stated}


@pytest.mark.slow
def test_the_library_page():
    names = {}
    for block in blocks("docs/library.md", "python"):
        exec(block, names)
    assert names["report"].verdict == "gain"
    chosen = names["fresh"].predict(pd.DataFrame({"weather": ["cold", "warm"], "user.age": [25, 70]}))
    assert chosen.tolist() == ["tea", "juice"]
    assert [names["fresh"].decide({"weather": "cold"}, names["new_drinks"])[0] for _ in range(50)].count(
        "cocoa"
    ) > 40


def test_the_readmes_live_example():
    names = {}
    exec(*blocks("README.md", "python"), names)
    assert names["policy"].actions == ("tea", "juice")


def test_the_architectures_algorithm_works_with_one_file_and_two_lines(otree, log, monkeypatch):
    module, line, tag_line = blocks("docs/architecture.md", "python")
    Path("lms.py").write_text(module)
    monkeypatch.setattr(algorithms, "__path__", [*algorithms.__path__, str(Path.cwd())])
    monkeypatch.setitem(registry.ALGORITHMS, *eval(f"{{{line}}}", vars(registry)).popitem())
    monkeypatch.setitem(tags.TAGS, *eval(f"{{{tag_line}}}").popitem())
    log.assign(age=(log.age - 45) / 20).drop(columns="income").to_csv("log.csv", index=False)

    assert otree("fit log.csv --algo lms --set epsilon=0.3 --out lms.otree --json")["verdict"] == "gain"
    assert otree("evaluate lms.otree log.csv --json")["estimates"]["dr"]["value"] > 0.7
    decided = {otree_cli.load_policy("lms.otree").decide({"age": -1, "city": "Oslo"}) for _ in range(50)}
    assert dict(decided)["mail"] == pytest.approx(0.8)
    fresh = otree_cli.new_policy("lms", epsilon=0)
    for action, reward in [("a", 10), ("b", 30)] * 9:
        fresh.learn({"age": 40}, action, reward)
    assert fresh.decide({"age": 40}) == ("b", 1)
    Path("online.yaml").write_text("{kind: online, repeats: 1, datasets: [ecoli], algorithms: [lms]}")
    otree("run online.yaml --jobs 1")
    assert pd.read_csv("results/online/summary.csv").set_index("algorithm").error["lms"] < 0.6


def test_the_reference_has_every_public_name_and_keyword():
    pages = [(ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("reference", "algorithms")]
    words = set(re.findall(r"\w+", "".join(pages)))
    public = [getattr(otree_cli, name) for name in otree_cli.__all__ if name != "InputError"]
    keywords = {name for thing in public for name in inspect.signature(thing).parameters}
    assert {*otree_cli.__all__, *keywords, *(field.name for field in fields(Report))} - words == set()


def test_the_docstring_example():
    assert doctest.testmod(offset) == (0, 3)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8")
    ):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.slow
def test_a_new_estimator_and_environment_reach_a_table_and_a_figure(otree):
    page = "docs/your-own-parts.md"
    (code,) = blocks(page, "python")
    assert len(code.splitlines()) < 30
    Path("mine.py").write_text(code)
    Path("paper.yaml").write_text(*blocks(page, "yaml"))
    otree("", *shlex.split(*blocks(page, "sh"))[1:], "--jobs", 1)
    table, figure = re.findall(r"`(results/paper/.+?)`", (ROOT / page).read_text(encoding="utf-8"))
    assert "clipped" in Path(table).read_text(encoding="utf-8")
    assert Path(figure).read_bytes().startswith(b"%PDF")
    small = pd.read_csv("results/paper/summary.csv").query("dataset == 'wheel' and rows == 100")
    assert small.set_index("estimator").rmse.idxmin() == "clipped"

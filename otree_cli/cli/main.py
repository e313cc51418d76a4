"""The `otree` command. Commands import what they need when they run, so that --help is quick."""

import gc
import io
import os
import sys
import time
from typing import Any

import typer
from typer.core import TyperCommand

import otree_cli
from otree_cli.cli import admin, experiments, listings, logs, service, warm
from otree_cli.cli.console import DEBUG, Terminal, flag, with_error_handling

_OPTION_GROUPS = {
    "Start with these": "action reward propensity baseline out decisions",
    "What counts": "cost success action_cost outcome worth guardrail blank_reward winsorize",
    "What to report": "report plot as_json by min_effect against probability epsilon sequential",
    "How the rows came about": "unit per_unit time weight sampling_weight eligible clip drop_invalid",
    "Features": "drop features text action_features",
    "The learner": "algo settings start save_recommended seed actions reward_range",
    "The file": "decimal encoding sheet",
}


class GroupedHelp(TyperCommand):
    """--help with its options in groups, so that a newcomer sees first the few that matter."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = {str(parameter.name): parameter for parameter in self.get_params(ctx)}
        arguments = [name for name in parameters if parameters[name].param_type_name == "argument"]
        groups = {"Arguments": arguments} | {title: names.split() for title, names in _OPTION_GROUPS.items()}
        for title, names in (groups | {"Other": list(parameters)}).items():
            records = [parameters.pop(name).get_help_record(ctx) for name in names if name in parameters]
            with formatter.section(title):
                formatter.write_dl(records)


app = typer.Typer(
    help="Learn decisions from partial feedback: logs that show the reward of only the action taken.",
    epilog="Example: otree compare --algos offset,argmax,iw",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    *(experiments.run, experiments.compare, experiments.report, experiments.reproduce),
    *(listings.algos, listings.datasets, warm.warm),
    *(logs.simulate, logs.fit, logs.evaluate, logs.predict, logs.explain, service.serve),
):
    _help_class = GroupedHelp if _command in (logs.fit, logs.evaluate) else None
    app.command(cls=_help_class)(with_error_handling(_command))
app.add_typer(admin.app, name="admin")


@app.callback(invoke_without_command=True)
def options(
    context: typer.Context, version: bool = flag("--version", "Show the version."), debug: bool = DEBUG
) -> None:
    if version:
        typer.echo(f"otree {otree_cli.__version__}")
        raise typer.Exit
    context.obj = debug


def main() -> None:
    Terminal.started = time.monotonic()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Folds and cells share the cores instead.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # What pyarrow frees, NumPy can then use.
    gc.set_threshold(200_000)  # Imports and CSV rows make many objects and no garbage.
    sys.setswitchinterval(0.0005)  # A thread that reads ahead needs the interpreter often, and briefly.
    try:
        app(prog_name="otree")
    finally:
        gc.freeze()  # Nothing is gained by searching for cycles on the way out.

"""--help with its options in groups, so that a newcomer sees first the few that matter."""

from typing import Any

from typer.core import TyperCommand

_GROUPS = {
    "Start with these": "action reward propensity baseline out decisions",
    "What counts": "cost success action_cost outcome worth guardrail blank_reward winsorize",
    "What to report": "report plot as_json by min_effect against probability epsilon sequential",
    "How the rows came about": "unit per_unit time weight sampling_weight eligible clip drop_invalid",
    "Features": "drop features text action_features",
    "The learner": "algo settings start save_recommended seed actions reward_range",
    "The file": "decimal encoding sheet",
}


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = {str(parameter.name): parameter for parameter in self.get_params(ctx)}
        arguments = [name for name in parameters if parameters[name].param_type_name == "argument"]
        groups = {"Arguments": arguments} | {title: names.split() for title, names in _GROUPS.items()}
        for title, names in (groups | {"Other": list(parameters)}).items():
            records = [parameters.pop(name).get_help_record(ctx) for name in names if name in parameters]
            with formatter.section(title):
                formatter.write_dl(records)

"""Print the lowest version of each dependency that pyproject.toml declares, as constraints for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in (*project["dependencies"], *project["optional-dependencies"]["excel"]):
    print(requirement.replace(">=", "=="))

"""Print the lowest version of each dependency that pyproject.toml declares, as constraints for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["excel"], *extras["serve"]):
    print(requirement.partition(",")[0].replace(">=", "=="))

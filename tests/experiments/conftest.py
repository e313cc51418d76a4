from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def experiment(without_figures):
    """Run a config, without its figures, and give its runs with the command's output as `attrs`."""

    def run(config, flags="--jobs 1", *, out="out", code=0):
        Path("config.yaml").write_text(config)
        result = without_figures(f"run config.yaml --out {out} {flags}", code)
        if code:
            return " ".join(result.stderr.split())
        runs = pd.read_csv(f"{out}/runs.csv")
        runs.attrs = {"notes": " ".join(result.stderr.split()), "tables": " ".join(result.stdout.split())}
        return runs

    return run

"""`python -m otree_cli` is the `otree` command."""

from otree_cli.cli.main import main

if __name__ == "__main__":
    main()

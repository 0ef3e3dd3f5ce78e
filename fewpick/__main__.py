"""Entry point for `python -m fewpick`, which is equivalent to the `fewpick` command."""

from serving.cli.main import main

if __name__ == "__main__":
    main()

"""`python -m serving` is `fewpick serve`."""

import sys

from serving.cli.main import main

main(["serve", *sys.argv[1:]])

"""The `fewpick` command."""

"""The `fewpick` protobuf package."""

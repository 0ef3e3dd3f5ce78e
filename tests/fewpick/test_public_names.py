"""Tests of the `fewpick` package: its lazy exports, their static declarations and `python -m fewpick`."""

import ast
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import fewpick
import sdk.client
from sdk.core import errors
from tests.support.helpers import REPOSITORY_ROOT, run_python


def list_type_checking_imports():
    """Return the (module, name) pairs that the package imports for type checkers."""
    statements = ast.parse(Path(fewpick.__file__).read_text()).body
    block = next(statement for statement in statements if isinstance(statement, ast.If)).body
    imports = [statement for statement in block if isinstance(statement, ast.ImportFrom)]
    return [(statement.module, alias.name) for statement in imports for alias in statement.names]


def test_all_lists_every_client_name_and_error():
    error_names = [name for name, value in vars(errors).items() if isinstance(value, type)]
    assert sorted(fewpick.__all__) == sorted([*sdk.client.__all__, *error_names, "LocalClient"])


def test_type_checkers_see_the_runtime_objects():
    imports = list_type_checking_imports()
    assert {name for _, name in imports} == {*fewpick._MODULE_BY_NAME, *fewpick._EXPORT_MODULES}
    for module, name in imports:
        assert getattr(fewpick, name) is getattr(import_module(module), name)


def test_modules_are_imported_on_first_access():
    script = """if True:
        import sys, fewpick
        print(sorted({"numpy", "grpc", "torch"} & sys.modules.keys()))
        from fewpick import *
        import inspect
        inspect.getmembers(fewpick)
        print(sorted({"numpy", "grpc", "torch"} & sys.modules.keys()))"""
    assert run_python("-c", script).stdout.splitlines() == ["[]", "['grpc', 'numpy']"]


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="'Clint'"):
        _ = fewpick.Clint


def test_version_is_the_projects():
    assert (
        fewpick.__version__
        == tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]
    )


def test_module_entry_point_prints_help_without_loading_the_runtime():
    result = run_python("-X", "importtime", "-m", "fewpick", "--help")
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage: fewpick" in result.stdout
    assert "cyclopts" in imported_modules
    assert not imported_modules & {"numpy", "grpc", "onnxruntime", "torch"}

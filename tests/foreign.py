"""Files of the user's, at which a command's output is pointed by mistake."""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from tuner import cli, database
from tuner.support import progress


def contents(model, *unrelated):
    with tempfile.TemporaryDirectory() as folder:
        with database.opened(Path(folder, "tuning.db")):
            pass
        return [Path(folder, "tuning.db").read_bytes(), model.read_bytes(), *unrelated]


def status(*arguments):
    with mock.patch.object(sys, "argv", ["tuner", *map(str, arguments)]), pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code


def assert_refused(path, content, *arguments):
    """With `content` at `path`, the command exits with 2 for that reason, and has written nothing at all."""

    def files():
        return {each: each.read_bytes() for each in Path().rglob("*") if each.is_file()}

    Path(path).write_bytes(content)
    before = files()
    with mock.patch.object(progress, "say") as say:
        assert status(*arguments) == 2
    assert f"{path} exists and is not" in say.call_args.args[0]
    assert files() == before

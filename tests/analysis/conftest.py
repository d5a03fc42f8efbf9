import json

import pytest
from click.testing import CliRunner

from trimtab.clients.cli import trimtab


@pytest.fixture
def ask():
    """The command line's JSON, in this process, which has SciPy loaded already."""

    def call(*words, text=False):
        done = CliRunner().invoke(
            trimtab, [*map(str, words), *["--json"] * (not text)], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return done.stdout if text else json.loads(done.stdout, parse_constant=lambda word: pytest.fail(word))

    return call

from typer.testing import CliRunner

from unshift.cli.main import app


def run(*arguments):
    """Run `unshift` in this process. The result has `.exit_code`, `.stdout` and `.stderr`; a traceback is raised."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def succeed(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


def refusal(*arguments):
    """The one sentence with which the command fails."""
    result = run(*arguments)
    assert result.exit_code == 1, result.output
    assert result.stdout == ""
    last = result.stderr.splitlines()[-1]
    assert last.startswith("Error: ")
    return last

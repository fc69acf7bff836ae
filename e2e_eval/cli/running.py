"""Running a command for a person or a script: output, errors and exit status."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from e2e_eval.errors import UserError, VariantFailure

EXIT_STATUS = {None: 0, "pass": 0, "fail": 1, "inconclusive": 3}
BAD_INPUT, INTERRUPTED = 2, 130


@contextmanager
def reporting_errors(as_json: bool = False) -> Iterator[None]:
    try:
        yield
    except (UserError, VariantFailure, OSError) as error:
        from e2e_eval.report.figures import printable

        print("error:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        if as_json:
            print(json.dumps({"error": str(error)}))
        raise typer.Exit(BAD_INPUT) from error
    except KeyboardInterrupt:
        print(
            "Interrupted. Finished work is kept: run it again, with the same --out, to go on.",
            file=sys.stderr,
        )
        raise typer.Exit(INTERRUPTED) from None


def measure(command: str, **options: Any) -> None:
    """Call the Python function of this name, show its result, and exit with its verdict's status."""
    as_json = options.pop("json")
    with reporting_errors(as_json):
        import e2e_eval
        from e2e_eval.cli.terminal import Terminal, show_result

        logging.captureWarnings(True)
        logging.getLogger().addHandler(logging.NullHandler())  # Only the run's log takes them.
        given = {name: value for name, value in options.items() if value is not None}
        with redirect_stdout(sys.stderr), Terminal() as terminal:
            result = getattr(e2e_eval, command)(observer=terminal, **given)
        if as_json:
            print(result.model_dump_json(indent=2))
        else:
            show_result(result)
    raise typer.Exit(EXIT_STATUS[result.verdict])

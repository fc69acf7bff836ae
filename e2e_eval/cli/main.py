"""The `e2e-eval` command."""

from typing import Annotated, Any

import typer

from e2e_eval.cli.options import with_shared_flags
from e2e_eval.cli.running import Commands, measure, perform, reporting_errors

app = typer.Typer(
    help="Find the fastest variant of a Hugging Face model that is within a quality budget.\n\n"
    "Exit status: 0 pass or done, 1 fail, 2 bad input or set-up, 3 inconclusive, 130 interrupted.",
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_RECIPE = typer.Option(help="A YAML file, an exported folder, or a name from `e2e-eval recipes`.")
_DEVICE = typer.Option(help="cpu, cuda or cuda:N. auto takes a GPU if there is one.")
_JSON = typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")


@app.command()
@with_shared_flags()
def search(
    space: Annotated[str | None, typer.Option(help="A YAML file that narrows or widens the search.")] = None,
    time_limit: Annotated[str | None, typer.Option(help="Such as 20m. Time to confirm is kept.")] = None,
    objective: Annotated[str, typer.Option(help="throughput, latency or memory.")] = "throughput",
    **options: Any,
) -> None:
    """Find the fastest variant within the budgets, and confirm it."""
    measure("search", space=space, time_limit=time_limit, objective=objective, **options)


@app.command()
@with_shared_flags()
def compare(recipe: Annotated[str, _RECIPE], **options: Any) -> None:
    """Judge one recipe against the unmodified model."""
    measure("compare", recipe=recipe, **options)


@app.command()
@with_shared_flags()
def validate(
    kernel: Annotated[str, typer.Option(help="FILE.py:NAME or hub:ORG/REPO@VERSION:NAME. It is run.")],
    replace: Annotated[
        str, typer.Option(help="An operation such as gelu or attention, a module class, or a name pattern.")
    ],
    min_speedup: Annotated[float | None, typer.Option(help="The model must get this much faster.")] = None,
    junit: Annotated[str | None, typer.Option(help="Also write a JUnit XML file.")] = None,
    **options: Any,
) -> None:
    """Judge your own kernel inside the model: its errors, the task's quality, and the speed."""
    measure("validate", kernel=kernel, replace=replace, min_speedup=min_speedup, junit=junit, **options)


@app.command("eval")
@with_shared_flags(budgets=False)
def evaluate(recipe: Annotated[str | None, _RECIPE] = None, **options: Any) -> None:
    """Measure one model's quality and throughput."""
    measure("evaluate", recipe=recipe, **options)


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(help="Run folders. Several go on one plot.")],
    formats: Annotated[str, typer.Option("--format", help="Any of html, md, csv, svg, png.")] = "html",
    private: Annotated[
        bool, typer.Option("--private", help="Leave out transcripts, names and paths.")
    ] = False,
    out: Annotated[str | None, typer.Option(help="Where to write. Default: the run's folder.")] = None,
) -> None:
    """Write a run's report."""
    with reporting_errors():
        from e2e_eval.commands.report import report

        for path in report(
            *runs, formats=formats.lower().replace(" ", "").split(","), private=private, out=out
        ):
            print(path)


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="A run's folder.")],
    to: Annotated[str, typer.Option(help="A new or empty folder, or an export to replace.")],
    data: Annotated[str | None, typer.Option(help="The run's data, if it has moved.")] = None,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Let the recipe or the model run the Python that it names.")
    ] = False,
) -> None:
    """Write a run's variant as a folder that `e2e_eval.load` opens."""
    with reporting_errors():
        from e2e_eval.cli.terminal import Terminal
        from e2e_eval.commands.export import export
        from e2e_eval.report.figures import counted, printable, size

        with Terminal() as terminal:
            done = export(run, to, data=data, trust_code=trust_code, observer=terminal)
        print(f"Exported {printable(str(done.folder))} ({size(done.size)}).")
        print(f"Reloaded offline, it gave the run's outputs on {counted(done.checked, 'sample')}.")
        for warning in done.warnings:
            typer.secho(f"WARNING: {warning}", fg="yellow", bold=True, err=True)


@app.command()
def recipes(
    model: Annotated[str | None, typer.Option(help="Try each step on this model, on this machine.")] = None,
    step: Annotated[list[str] | None, typer.Option(help="With --model: try only this step.")] = None,
    device: Annotated[str, _DEVICE] = "auto",
    timeout: Annotated[str | None, typer.Option(help="The longest that one step may take: 60s.")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Let the model run its Python.")] = False,
    as_json: Annotated[bool, _JSON] = False,
) -> None:
    """List the built-in recipes, presets and steps, or which steps run on a model here."""
    with reporting_errors(as_json):
        from e2e_eval.cli.listings import show_catalogue

        options = {"device": device, "timeout": timeout, "trust_code": trust_code}
        perform("recipes", show_catalogue, as_json, model=model, steps=step, **options)


@app.command()
def doctor(
    device: Annotated[str, _DEVICE] = "auto",
    threads: Annotated[int, typer.Option(help="0 takes every core.")] = 0,
    as_json: Annotated[bool, _JSON] = False,
) -> None:
    """Report the device, the back ends that work and the timing noise, and what to do about them."""
    with reporting_errors(as_json):
        from e2e_eval.cli.listings import show_checkup

        perform("doctor", show_checkup, as_json, device=device, threads=threads)


def main() -> None:
    app(prog_name="e2e-eval")

"""`missdet methods` and `missdet methods check`."""

import json
import shutil
import textwrap
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

app = Typer(name="methods")

SEES = {
    "source": "the source",
    "unlabelled": "the source, and T1 without labels",
    "labelled": "S1, S2, T1 with labels, and which classes are missing",
    "oracle": "the source, and T1 and T2 with labels",
}
NEEDS = {"two_stage": "a two-stage detector", "predictor": "a predictor that trains alone"}


@app.callback(invoke_without_command=True)
def methods(
    context: Context,
    only: Annotated[str, Option("--methods", help="Names or files, such as dcip,mine.py.")] = "all",
    track: Annotated[
        str | None, Option(help="Show this track's settings, not the methods' own defaults.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with whole schedules.")] = False,
) -> None:
    """List the methods with their papers, access and settings."""
    if context.invoked_subcommand:
        return
    from missdet.bench.methods.descriptions import describe_methods

    described = describe_methods(only, track)
    if as_json:
        print(json.dumps(described, indent=1, default=str))
    else:
        print("\n\n".join(map(_paragraph, described)))


def _paragraph(method: dict[str, Any]) -> str:
    from missdet.adapters.settings import Schedule

    usual = vars(Schedule())
    tables = {name: table for name, table in method["settings"].items() if isinstance(table, dict)}
    rows = {
        "paper": method["paper"],
        "sees": f"{method['access']}: {SEES[method['access']]}",
        "follows": "any base" if method["plugin"] else method["after"],
        "needs": ", ".join(text for need, text in NEEDS.items() if method[need]),
        "models": ", ".join(method["models"]),
        "settings": _words({k: v for k, v in method["settings"].items() if k not in tables}),
    }
    for name, table in tables.items():
        always = ("steps", "batch", "optimiser", "rate")
        rows[name] = _words({k: v for k, v in table.items() if k in always or v != usual.get(k)})
    lines = [f"+{method['name']}" if method["plugin"] else method["name"]]
    for name, text in rows.items():
        lines += textwrap.wrap(
            text or "",
            shutil.get_terminal_size((100, 0)).columns,
            initial_indent=f"  {name:9} ",
            subsequent_indent=" " * 12,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def _words(table: dict[str, Any]) -> str:
    from missdet.bench.methods.sweeps import spelt

    return " ".join(f"{name}={spelt(value)}" for name, value in table.items())


@app.command()
def check(
    method: Annotated[str, Argument(help="A name or a file, as in --methods.")],
    detector: Annotated[
        str | None, Option(help="A name or a .py file. By default, the demo's.")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", help="Change a setting: mine.weight=0.5.")
    ] = None,
) -> None:
    """Try a method for a few steps: it trains, stays finite, repeats and resumes."""
    from missdet.bench.method_check import check_methods

    passed = True
    for found in check_methods(method, detector, changes or ()):
        status = "ok" if found.passed else "FAILED"
        print(f"{status:6}  {found.method} {found.check}: {found.detail}", flush=True)
        passed &= found.passed
    raise Exit(0 if passed else 1)

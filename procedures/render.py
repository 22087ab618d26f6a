"""Render the templates in this folder into sql/ and the manual's reference pages."""

import argparse
import json
import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

# Generated file: its template. The first collects the routines that the others list.
OUTPUTS = {
    "sql/functions.sql": "install/functions.sql.j2",
    "sql/preflight.sql": "install/preflight.sql.j2",
    "sql/install.sql": "install/install.sql.j2",
    "docs/sql-reference.md": "manual/sql-reference.md.j2",
    "docs/rules.md": "manual/rules.md.j2",
}


@dataclass(frozen=True)
class Routine:
    """A function or procedure that a role may call, as its template declares it."""

    name: str
    arguments: list[str]
    returns: str | None
    role: str
    doc: str
    writes: bool
    serves: str | None = None
    """For a step of a public routine, that routine's name."""

    @property
    def signature(self) -> str:
        types = (re.sub(r"^(INOUT )?\w+ | DEFAULT .*", "", argument) for argument in self.arguments)
        return f"everwas{'_internal' if self.serves else ''}.{self.name}({', '.join(types)})"


def literal(value: str | list[str] | None) -> str:
    if isinstance(value, list):
        return f"ARRAY[{', '.join(map(literal, value))}]"
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def with_constraints(problems: dict[str, Any], constraints: dict[str, Any]) -> dict[str, Any]:
    """The problems, with one for each constraint on values in the place of the general one."""
    spelt_out = {}
    for kind, problem in problems.items():
        if kind == "broken_constraint":
            for key, constraint in constraints.items():
                if "says" in constraint:
                    spelt_out[f"breaks_{key}"] = problem | {"says": constraint["says"], "constraint": key}
        else:
            spelt_out[kind] = problem
    return spelt_out


def render(root: Path) -> dict[Path, str]:
    """Return the text of every generated file of the project at `root`."""
    folder = root / "procedures"

    def table(name: str) -> dict[str, Any]:
        return tomllib.loads((folder / f"{name}.toml").read_text(encoding="utf-8"))

    limits, groups = table("limits"), table("problems")
    constraints = table("constraints")
    groups["version"] = with_constraints(groups["version"], constraints)
    problems = {kind: problem for group in groups.values() for kind, problem in group.items()}
    routines: list[Routine] = []
    steps = {path.name: path.read_text(encoding="utf-8") for path in sorted((root / "sql/steps").glob("*.sql"))}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates = environment.list_templates()
    environment.filters.update(
        json=json.dumps,
        literal=literal,
        matches=lambda text, pattern: re.findall(pattern, text),
        with_limits=lambda text: re.sub(r"\{(\w+)\}", lambda name: str(limits[name[1]]), text),
        sentence=lambda problem, **slots: problem["says"].format(**limits, **slots),
    )
    environment.globals.update(
        limits=limits,
        constraints=constraints,
        problem_groups=groups,
        problems=problems,
        # Quotes a problem's name, and fails the rendering on one that does not exist.
        kind={name: literal(name) for name in problems},
        routines=routines,
        Routine=Routine,
        routine_templates=sorted(
            (name for name in templates if name.endswith(".sql.j2") and not name.startswith("install/")),
            # It lists the others, so it is rendered after them.
            key=lambda name: name.endswith("/granted_routines.sql.j2"),
        ),
        type_templates=[name for name in templates if name.endswith("/types.j2")],
        step_files=list(steps),
        step_texts=list(steps.values()),
        tables=re.findall(r"CREATE (?:UNLOGGED )?TABLE everwas\.(\w+)", "".join(steps.values())),
    )
    return {root / output: environment.get_template(template).render() for output, template in OUTPUTS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    for path, text in render(Path(__file__).resolve().parent.parent).items():
        if not check:
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path} is stale; run: make generate")


if __name__ == "__main__":
    main()

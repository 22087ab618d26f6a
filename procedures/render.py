"""Render the templates in this folder into sql/, the manual's reference pages, and activity's types for Python."""

import argparse
import json
import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from procedures.named_rows import row_types, with_rows_by_position
from procedures.schema import Schema

FUNCTIONS = "install/functions.sql.j2"
# Generated file: its template.
OUTPUTS = {
    "sql/functions.sql": FUNCTIONS,
    "sql/preflight.sql": "install/preflight.sql.j2",
    "sql/install.sql": "install/install.sql.j2",
    "sql/tables.sql": "manual/tables.sql.j2",
    "docs/sql-reference.md": "manual/sql-reference.md.j2",
    "docs/rules.md": "manual/rules.md.j2",
    "docs/tables-reference.md": "manual/tables-reference.md.j2",
    "docs/activity-reference.md": "manual/activity-reference.md.j2",
    "python_shim/everwas/client/activity_types.py": "activity/activity_types.py.j2",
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
    """For a step of a public routine, that routine's name, or several with spaces between."""

    @property
    def signature(self) -> str:
        types = (re.sub(r"^(INOUT )?\S+ | DEFAULT .*", "", argument) for argument in self.arguments)
        return f"everwas{'_internal' if self.serves else ''}.{self.name}({', '.join(types)})"


@dataclass(frozen=True)
class Layer:
    """A folder of routines, as layers.toml describes it."""

    folder: str
    group: str
    holds: str
    templates: list[str]

    @property
    def is_of_tables(self) -> bool:
        return self.folder.startswith("tables/")

    def has(self, routine: Routine) -> bool:
        return f"{self.folder}/{routine.name}.sql.j2" in self.templates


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


def read_table(file: Path) -> dict[str, Any]:
    return tomllib.loads(file.read_text(encoding="utf-8"))


def read_layers(folder: Path) -> list[Layer]:
    def templates(name: str) -> list[str]:
        # A signature can name only a type that is made already.
        files = sorted((folder / name).glob("*.sql.j2"), key=lambda file: (file.name != "row_types.sql.j2", file.name))
        return [file.relative_to(folder).as_posix() for file in files]

    return [
        Layer(name, group, layer["holds"], templates(name))
        for group, layers in read_table(folder / "layers.toml").items()
        for name, layer in layers.items()
    ]


def render(root: Path) -> dict[Path, str]:
    """Return the text of every generated file of the project at `root`."""
    folder = root / "procedures"
    limits, constraints = read_table(folder / "limits.toml"), read_table(folder / "constraints.toml")
    files = [folder / "problems.toml", *sorted(folder.glob("*/problems.toml"))]
    groups = {name: group for file in files for name, group in read_table(file).items()}
    groups["version"] = with_constraints(groups["version"], constraints)
    problems = {kind: problem for group in groups.values() for kind, problem in group.items()}
    layers = read_layers(folder)
    steps = {path.name: path.read_text(encoding="utf-8") for path in sorted((root / "sql/steps").glob("*.sql"))}
    schema = Schema("".join(steps.values()))
    routines: dict[str, Routine] = {}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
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
        standard_types=read_table(folder / "activity/standard_types.toml"),
        layers=layers,
        save_rules=read_table(folder / "save_rules.toml").values(),
        routines=routines.values(),
        declare=lambda routine: routines.setdefault(routine.name, routine),
        Routine=Routine,
        step_files=list(steps),
        step_texts=list(steps.values()),
        row_types=row_types("".join(steps.values())),
        tables=list(schema.tables),
        schema=schema,
    )
    # The templates declare the routines as they are rendered, and some of them list all.
    environment.get_template(FUNCTIONS).render()
    texts = {template: environment.get_template(template).render() for template in OUTPUTS.values()}
    texts[FUNCTIONS] = with_rows_by_position(texts[FUNCTIONS], "".join([*steps.values(), texts[FUNCTIONS]]))
    return {root / output: texts[template] for output, template in OUTPUTS.items()}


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

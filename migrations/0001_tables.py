from pathlib import Path

from yoyo import step

from everwas.embedded.install import step_from

__transactional__ = False

steps = [step(*step_from(Path(__file__).parent.parent / "sql/steps/0001_tables.sql"))]

from pathlib import Path

from yoyo import step

from everwas.embedded.install import step_from

__depends__ = {"0002_applications"}
__transactional__ = False

steps = [step(*step_from(Path(__file__).parent.parent / "sql/steps/0003_second_year.sql"))]

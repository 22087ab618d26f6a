"""The routines that change no version."""

from tests.support.model.registry import routine


def some_settings(writer):
    return {"mode": writer.random.choice(["serial", "parallel"]), "notify": writer.random.choice([None, True, False])}


@routine(some_settings, may_idle=True, records=0.4, activity=0.4)
def set_writers(model, mode, notify=None):
    model.settings = {"mode": mode, "notify": model.settings["notify"] if notify is None else notify}


@routine(lambda writer: {"batch_size": writer.random.choice([5, 1000])}, records=0.3, activity=0.3)
def rebuild(model, batch_size=None):
    """Whatever others write between its batches, it finds nothing to mend."""
    yield from ()
    return {"rows_mended": 0}


@routine(lambda writer: {"batch_size": writer.random.choice([1, 31])}, may_idle=True, activity=2)
def refresh_activity(model, batch_size=None):
    """Summaries show in no result; test_summaries.py holds them to that."""
    yield from ()

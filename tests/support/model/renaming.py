"""Renaming a device."""

from tests.support.model.activity import BUCKETS, HOSTS, current_of_own, move, observers
from tests.support.model.hiding import hide_private_windows
from tests.support.model.outcomes import Rejected
from tests.support.model.registry import routine
from tests.support.model.saving import save, successor


def some_renaming(writer):
    bucket = writer.pick(BUCKETS) if writer.chance(0.3) else None
    host = {"host": writer.pick(HOSTS)} if writer.chance(0.2) else {}
    return {"old_name": writer.pick(HOSTS), "new_name": writer.random.choice(HOSTS), "bucket": bucket} | host


@routine(some_renaming, is_unordered=True, activity=1.5)
def rename_device(model, old_name, new_name, bucket=None, host=None):
    moving = [
        o.head
        for o in observers(model)
        if o.device == old_name and bucket in (None, o.bucket) and host in (None, o.host)
    ]
    if not moving:
        raise Rejected(404)
    for head in moving:
        move(model, head, new_name)
    hide_private_windows(model, lambda _: True)
    if all(observer.device != old_name for observer in observers(model)):
        for head in current_of_own(model, "assignments"):
            if head["content"].get("device") == old_name:
                save(model, successor(head, head["content"] | {"device": new_name}))
    return len(moving)

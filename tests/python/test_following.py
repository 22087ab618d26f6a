"""The client's followers of the feed, when writers send no notifications."""

import asyncio

import everwas
from tests.support.cluster import value, wait_until
from tests.support.data import thing

WAITING_SINCE = """
    SELECT max(state_change) FROM pg_stat_activity
    WHERE datname = current_database() AND state = 'idle' AND query LIKE '%everwas.notifies()%'"""


def test_the_setting_stays_until_it_is_given(store):
    seen = [store.notifies()]
    for mode, notify in [("serial", False), ("parallel", None), ("parallel", True)]:
        store.set_writers(mode, notify=notify)
        seen.append(store.notifies())
    assert seen == [True, False, False, True]


def test_a_waiting_follower_begins_to_poll(dsn, db, store):
    thing(store)

    def switch_off_and_save():
        since = wait_until(lambda: value(db, WAITING_SINCE), "the follower")
        store.set_writers("serial", notify=False)
        wait_until(lambda: (value(db, WAITING_SINCE) or since) > since, "the follower's next wait")
        return thing(store, name="unannounced")

    async def follow():
        async with await everwas.connect_async(dsn) as client:
            follower = client.follow_changes(list(store.changes())[-1].seq, poll_seconds=3600)
            coming = asyncio.create_task(anext(follower))
            saved = await asyncio.to_thread(switch_off_and_save)
            assert (await asyncio.wait_for(coming, 120)).version_id == saved.version_id
            await follower.aclose()

    asyncio.run(follow())

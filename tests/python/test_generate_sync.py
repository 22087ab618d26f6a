"""The generator of the synchronous client changes code, and nothing that only looks like code."""

from generate_sync import HEADER, synchronous

ASYNCHRONOUS = '''\
async def read(store: "AsyncStore", lines: Iterable[str] | AsyncIterable[str]) -> AsyncGenerator[list[str], None]:
    """An AsyncStore would await this."""
    # Comments may say async with and await too.
    async with async_connect("await AsyncStore") as own:
        yield [(await own.get(line | line)).text async for line in lines]


def later(kind: Literal["a b"]) -> Callable[[], Coroutine[Any, Any, dict[str, int]]]: ...
'''

SYNCHRONOUS = '''\
def read(store: "Store", lines: Iterable[str]) -> Generator[list[str], None, None]:
    """An AsyncStore would await this."""
    # Comments may say async with and await too.
    with connect("await AsyncStore") as own:
        yield [own.get(line | line).text for line in lines]


def later(kind: Literal["a b"]) -> Callable[[], dict[str, int]]: ...
'''


def test_texts_and_comments_stay_as_they_are():
    assert synchronous(ASYNCHRONOUS) == HEADER + SYNCHRONOUS

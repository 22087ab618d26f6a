"""A preview's rows in words, for the command line and the web page."""

from everwas.client.activity_results import Move


def named_ends(move: Move, uncategorised: str) -> list[tuple[str, str]]:
    """Each end of a move with the words before it, as in "from Work" and "to Acme"."""
    source, target = (uncategorised if name == "" else name for name in (move.from_category, move.to_category))
    if source is None or target is None:
        return [("less for", source)] if source else [("more for", target or uncategorised)]
    return [("from", source), ("to", target)]

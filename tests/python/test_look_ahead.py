"""A pattern that is turned round matches the reversed text exactly where it matched the text."""

import itertools
import random

ATOMS = ["a", "b", ".", "[ab]", "[^a]", r"[\](]", r"\(", r"\w", r"\s", r"\u0061", "1{", "é"]
ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\Z"]
TEXTS = ["".join(parts) for n in range(4) for parts in itertools.product(["a", "b", " ", "(", "\n", "1{"], repeat=n)]
_COMPARED = """
    SELECT directed <> regex, count(*) FILTER (WHERE t ~ regex),
           count(*) FILTER (WHERE (t ~ regex) <> (as_read_by(directed, t) ~ directed))
    FROM rule_regex(%s) regex, directed(regex), unnest(%s::text[]) t WHERE regex IS NOT NULL GROUP BY 1"""


def pattern(chance, depth):
    def part():
        kind = chance.random()
        if kind < 0.35 and depth:
            opening = chance.choice(["(?=", "(?=", "(?!", "(?<=", "(?<!", "("])
            return f"{opening}{pattern(chance, depth - 1)}){chance.choice('+?') * (opening == '(')}"
        if kind < 0.45:
            return chance.choice(ANCHORS)
        return chance.choice(ATOMS) + chance.choice(["", "", "*", "+?", "?", "{0,2}"])

    return "|".join("".join(part() for _ in range(chance.randint(1, 3))) for _ in range(chance.choice([1, 1, 2])))


def test_turning_a_pattern_round_changes_no_match(db):
    db.execute("SET search_path = everwas_internal")
    chance, telling = random.Random(1), 0
    for _ in range(400):
        written = pattern(chance, 2)
        for is_turned, matches, differences in db.execute(_COMPARED, [written, TEXTS]):
            assert differences == 0, written
            telling += is_turned and 0 < matches < len(TEXTS)
    assert telling > 50

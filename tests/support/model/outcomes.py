"""How a call of the model can end, other than with a result."""


class Rejected(Exception):
    """`rules` holds each rule that may be reported. It equals the store's problems that it allows."""

    def __init__(self, status, *rules, for_deleted=False):
        self.status, self.rules, self.for_deleted, self.members = status, set(rules) or {None}, for_deleted, {}

    def having(self, **allowed):
        """Further members of the problem, each with the values that it may have."""
        self.members |= allowed
        return self

    def at(self, index):
        return self.having(index=[index])

    def __eq__(self, problem):
        return (
            isinstance(problem, dict)
            and problem.get("status") == self.status
            and problem.get("rule") in self.rules
            and all(problem.get(name) in allowed for name, allowed in self.members.items())
        )

    def __repr__(self):
        return f"Rejected({self.status}, {self.rules}, {self.members})"


class Undecided(Exception):
    """The store has this many choices here. The caller tries again with each of them."""


class Unwritten(Exception):
    """The model saves a version that the store did not."""

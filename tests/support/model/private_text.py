"""What privacy rules match, in events whose content is plain text."""

import re

EVENT_TYPES = WINDOWS, TABS, STOPWATCH = "app-windows", "browser-tabs", "stopwatch"
INCOGNITO = "(?incognito)"


def patterns(model, *actions):
    rules = (rule["content"] for rule in model.current_of(model.type_named("activity-privacy-rules")))
    return [rule["pattern"] for rule in rules if rule["action"] in (actions or ("hide", "skip"))]


def is_private(content, patterns):
    def matches(pattern):
        if pattern == INCOGNITO:
            return content.get("incognito") is True
        return any(isinstance(text, str) and re.search(pattern, text, re.IGNORECASE) for text in content.values())

    return any(map(matches, patterns))


def is_kept_out(model, version):
    name = model.head(model.type_of(version))["content"]["resourceName"]
    return name in EVENT_TYPES and is_private(version["content"], patterns(model))

"""The standard types of personal activity. Generated from procedures/ by `make generate`; do not edit."""

AWAY = "afk-status"
WINDOWS = "app-windows"
TABS = "browser-tabs"
EDITOR = "editor-activity"
STOPWATCH = "stopwatch"
INPUT = "input-activity"
OBSERVERS = "activity-observers"
CATEGORIES = "activity-categories"
PRESENCE_RULES = "activity-presence-rules"
ASSIGNMENTS = "activity-assignments"
SKIPPED_TABS = "activity-skipped-tabs"
PRIVACY_RULES = "activity-privacy-rules"
OWN_TYPE_PREFIX = "everwas."
INCOGNITO = "(?incognito)"

# For each of ActivityWatch's types of bucket: the resource name, the description, and the fields with their types.
EVENTS = {
    "afkstatus": (
        AWAY,
        "Whether someone was at the computer.",
        {
            "status": "string",
        },
    ),
    "currentwindow": (
        WINDOWS,
        "The window in the foreground.",
        {
            "app": "string",
            "title": "string",
            "url": "string",
        },
    ),
    "web.tab.current": (
        TABS,
        "The browser's active tab.",
        {
            "url": "string",
            "title": "string",
            "audible": "boolean",
            "incognito": "boolean",
            "tabCount": "number",
        },
    ),
    "app.editor.activity": (
        EDITOR,
        "The file being edited.",
        {
            "file": "string",
            "project": "string",
            "language": "string",
        },
    ),
    "general.stopwatch": (
        STOPWATCH,
        "A timer started by hand.",
        {
            "label": "string",
            "running": "boolean",
        },
    ),
    "os.hid.input": (
        INPUT,
        "How much the keyboard and mouse were used.",
        {
            "presses": "number",
            "clicks": "number",
            "deltaX": "number",
            "deltaY": "number",
            "scrollX": "number",
            "scrollY": "number",
        },
    ),
}

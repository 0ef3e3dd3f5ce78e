"""The event kinds of the annotation log. Their values are stored in pools."""

from enum import StrEnum


class EventKind(StrEnum):
    YES = "yes"  # the item is of the class
    NO = "no"  # the item is not of the class
    ANSWER = "answer"  # every tag is absent, except those with a `yes` in the same step
    CLEAR = "clear"  # clears the named class, or any label if no class is named
    SKIP = "skip"
    UNSKIP = "unskip"
    DECLARE = "declare"  # gives a new class id its name
    RENAME = "rename"  # merges the class if another one has the new name
    LIST = "list"  # adds a class to the declared classes, with a description
    UNLIST = "unlist"
    REVOKE = "revoke"

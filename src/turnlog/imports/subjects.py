"""Whose the imported sessions are, as `subject` or `subject_from` says."""

import re
from typing import NamedTuple

from turnlog import arguments
from turnlog.imports.conversation import Conversation


class Subjects(NamedTuple):
    of_all: str | None
    in_id: re.Pattern[str] | None

    def of(self, conversation: Conversation) -> str | None:
        """None if the options give it none. Raises ValueError if they should, and cannot."""
        subject = self.of_all
        if self.in_id:
            found = self.in_id.search(conversation.branch_of or conversation.session_id)
            subject = (found and found[1 if self.in_id.groups else 0]) or None
            if subject is None and conversation.subject is None:
                raise ValueError("--subject-from (subject_from=) finds no subject in its id")
        if subject is not None and conversation.subject not in (None, subject):
            raise ValueError("the source gives it another subject than the one that you gave")
        return subject


def checked(subject: str | None, subject_from: str | re.Pattern[str] | None) -> Subjects:
    if arguments.optional_name(subject, "subject") == "":
        raise ValueError("The subject is empty. Give one, or leave it out.")
    if subject_from is None:
        return Subjects(subject, None)
    if subject is not None:
        raise ValueError("Give either a subject or a pattern that finds one, and not both.")
    arguments.text(getattr(subject_from, "pattern", subject_from), "subject_from")
    try:
        return Subjects(None, re.compile(subject_from))
    except re.error as error:
        raise ValueError(f"The subject's pattern is no regular expression: {error}.") from None

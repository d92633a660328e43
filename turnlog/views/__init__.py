"""The one reading of a log: what was asked, what ran, who or what decided, how it ended and what it cost.

`Reading` folds events into records, an event at a time. It does no I/O and never looks inside content, so it works
on a live feed, on stored events and on envelopes alone. Pages, queries, spans and messages present its records.

records       what a reading yields: calls, requests, turns, approvals, inputs, timers and waits
reading       the fold
conversation  records as the messages that a person would see
spend         records as charges
timing        records as each turn's timeline
"""

from turnlog.views.conversation import Message, MessageCall, messages, messages_of, place
from turnlog.views.reading import Reading, read
from turnlog.views.records import Approval, Call, Input, Record, Request, Timer, Turn, Wait
from turnlog.views.spend import Charge, charges
from turnlog.views.timing import Profile, Span, profiles

__all__ = [
    "Approval",
    "Call",
    "Charge",
    "Input",
    "Message",
    "MessageCall",
    "Profile",
    "Reading",
    "Record",
    "Request",
    "Span",
    "Timer",
    "Turn",
    "Wait",
    "charges",
    "messages",
    "messages_of",
    "place",
    "profiles",
    "read",
]

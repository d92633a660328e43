"""Everything that the engine itself says to the model. Each use is logged, so rewording breaks no old request."""

import datetime
import json

from turnlog.events.settings import FORMER_NAMES

CONTINUE = (
    "Your last message was cut off before its end. Carry on from the exact point where it stopped, without "
    "repeating or apologising. If much is left, do it in smaller pieces."
)
CALL_CUT_OFF = (
    "This call was not run: your response reached its output limit while the call was being written. "
    "Make it again in smaller pieces, such as a short file that you then extend."
)
CALL_MALFORMED = "This call was not run: its input was not a complete JSON object."
CALL_NOT_RUN = "This call was cancelled before it took effect, because the turn was stopped."
OUTCOME_UNKNOWN = (
    "Outcome unknown: this call started, but the engine stopped before it saw the call finish. It may have taken "
    "effect fully, partly or not at all. It was not run again. Check what happened before you repeat it."
)
TARGET_CHANGED = "This call was not run: what it would touch has changed since it was approved."
TOOL_CHANGED = (
    "This call was not run: the tool has been changed or removed since you made it, so its input may no longer mean "
    "what you meant. Read the tool's present definition, and make a new call if one is still needed."
)
INPUT_REDACTED = "This call was not run: part of its input was erased while it waited."
WITHDRAWN = "This call was withdrawn, because the user has sent a message that you should read first."
TURN_STOPPED = "The turn was stopped."
RESULT_EXPIRED = "The time allowed for it has run out."
PLAN_AGREED = "The user has agreed to the plan. Plan mode is over, so carry it out."
APPROVAL_EXPIRED = "Nobody answered the request for approval in time."
NOBODY_TO_ASK = "It needs approval, and nobody is there to give it."
RESULT_HELD = "This result is kept outside the log, as hooks have to see it first."
RESPONSE_HELD = "This response is not logged, as hooks had to see its text first."
RESULT_WITHHELD = "This call succeeded. Its output is withheld, as a hook that had to see it first did not finish."
MASK_IN_INPUT = (
    "This call was not run: its input has [masked], which stands for a secret that you cannot see, and would be used "
    "in that secret's place. Leave the secret where it is: edit the text around it, or refer to its variable."
)
RESULT_MISSING = "The result of this call is not available."
NO_OUTPUT_SCHEMA = "<notice>\nYour final message no longer has to be JSON.\n</notice>"
MEDIA_UNFIT = "the API cannot read it or accept it at its size"
MEDIA_OLD = "to keep the request small"
MEDIA_NOT_SUMMARISED = "for this summary"

RETOLD_CALL = "[Called "
CALL_SUCCEEDED = "It succeeded."
CALL_UNCONFIRMED = "It reported no success, so check before you repeat it."

_REMEDIES = {
    "authentication": "Check ANTHROPIC_API_KEY.",
    "billing": "Check the account's credit.",
    "forbidden": "The key has no access to this model or feature.",
    "not_found": "Check the model's name and ANTHROPIC_BASE_URL.",
    "spend_limit": "Raise the account's spend limit, or wait for it to reset.",
    "connection": "Check the network and ANTHROPIC_BASE_URL.",
    "unpriced": "Give its price with `prices`, or drop the budget.",
}

_SIDE_TASKS = {
    "batch_summary": "In one line of at most twelve words, in the past tense, say what these tool calls did.",
    "next_prompt": "Write the one short message that the user is most likely to send next, in their voice.",
    "job_state": "Answer with one word for where the job stands: working, blocked (it needs the user) or done.",
    "extract_memories": (
        "Pick out what would still help in later conversations and is not among the memory files shown: the "
        "user's preferences, their corrections, lasting facts about the project. Leave out secrets and anything "
        'that the code itself shows. Answer with a JSON object from file names ("topic.md") to their Markdown '
        "text, or {} if there is nothing."
    ),
    "consolidate_memories": (
        "Tidy the memory files shown: merge those that overlap, settle contradictions in favour of the newer, and "
        "lose no fact that still holds. Answer with a JSON object from file names to their new Markdown text, with "
        "null for a file to delete. Leave out files that need no change."
    ),
}


def date(today: datetime.date) -> str:
    return f"<notice>\nThe date is {today.isoformat()} (UTC).\n</notice>"


def output_schema(schema: str) -> str:
    return (
        "<notice>\nA program will parse your final message. Once the work is done, make that message one JSON "
        f"value that fits this JSON Schema, with no other text:\n{schema}\n</notice>"
    )


def invalid_output(problem: str) -> str:
    return f"Your final message does not fit the JSON Schema: {problem}\nSend the corrected JSON and nothing else."


def stop_blocked(reason: str) -> str:
    return f"A Stop hook says that the work is not finished: {reason}"


def keep_going(used: int, budget: int) -> str:
    return f"You have used {used:,} of the {budget:,} tokens set aside for this task. Keep working on it."


def unknown_tool(name: str) -> str:
    hint = f" Its name is now {FORMER_NAMES[name]}." if name in FORMER_NAMES else ""
    return f"There is no tool named {name!r}.{hint}"


def denied(basis: str, rule: str) -> str:
    cause = f"the rule {rule}" if basis == "rule" else f"{basis}: {rule}" if rule else basis
    return f"Permission denied ({cause}). Do not try to reach the same end by another route."


def blocked(reason: str) -> str:
    return f"A hook blocked this call: {reason}"


def refused(message: str) -> str:
    return f"Permission denied. {message or 'The user did not approve this call.'}"


def interrupted(how: str, changing: bool, output: str) -> str:
    """Words the result of a call that was cancelled or timed out while it ran."""
    text = f"This call {how}."
    if changing:
        text = f"Outcome unknown: this call {how}. It may have taken effect, so check before you repeat it."
    return f"{text}\nIts output until then:\n{output}" if output else text


def in_doubt(error: str) -> str:
    return f"Outcome unknown: {error}\nThe call may have taken effect before it failed, so check before you repeat it."


def not_applied(error: str) -> str:
    return f"{error}\nA check found that the call had no effect."


def late_result(tool: str, id: str, succeeded: bool, output: str) -> str:
    how = "it succeeded, so do not repeat it" if succeeded else "it failed"
    said = f"\n{retold_result(output)}" if output else ""
    return f"The {tool} call {id}, whose outcome was unknown, has now ended: {how}.{said}"


def unanswered(kind: str, why: str) -> str:
    """Words the outcome of a deferred call that ends without its result."""
    if kind == "result":
        return (
            f"Outcome unknown: this call started, and its result has not come. {why} Its work may be going on, so do "
            "not start it again. If the result comes later, you will get it as a notice."
        )
    opening = "The user has not agreed to the plan, so plan mode goes on." if kind == "plan" else "No answer was given."
    return f"{opening} {why}".rstrip()


def answers(given: object) -> str:
    return f"The user answered: {json.dumps(given, ensure_ascii=False)}" if given else "The user gave no answer."


def reminder(name: str, message: str) -> str:
    return f"<notice>\nYour reminder {name} is due. These are your own words, not the user's:\n{message}\n</notice>"


def still_running(tool: str) -> str:
    return (
        f"This call was not run: an earlier {tool} call, which was given up, is still running and may yet take effect. "
        "If you make this call again it will run, but that one could land after it."
    )


def key_reused(id: str) -> str:
    return (
        f"Call {id} repeated one whose outcome was unknown, so it had the same idempotency key. Where that key is "
        "honoured, the two together took effect once."
    )


def input_edited(id: str, input: object) -> str:
    used = json.dumps(input, ensure_ascii=False)
    return f"A person or a hook changed the input of call {id}. In place of yours, it was given {used}"


def repeating(times: int, limit: int) -> str:
    return (
        f"You have made the same call {times} times in a row, with the same result. Try another way, or stop and say "
        f"what is in the way. At {limit} times the turn will be ended."
    )


def withheld(outcome: str) -> str:
    """Words the result that replaces output which its hooks did not pass."""
    if outcome == "ok":
        return RESULT_WITHHELD
    unknown = "Outcome unknown: this call may have taken effect, so check before you repeat it."
    how = unknown if outcome == "unknown" else "This call did not succeed."
    return f"{how} Its output is withheld, as a hook that had to see it first did not finish."


def task_ended(task: int, how: str, output: str) -> str:
    return f"Background task {task} {how}.\n{output}".rstrip()


def task_lost(task: int) -> str:
    return f"Background task {task} is no longer running here, and its outcome is unknown. It was not started again."


def task_not_started(task: int) -> str:
    return f"Background task {task} never started, because the turn was stopped."


def result_cut(chars: int, event: int | None, tool: str = "") -> str:
    how = f"Recall with event={event} reads all of it" if event else "Ask for less to see the rest"
    how = f"{tool} gives all of it" if tool else how
    return f"\n\n[The middle of this {chars:,}-character result is left out. {how}.]\n\n"


def result_cleared(event: int | None) -> str:
    return f"[Cleared. Recall event={event} reads it.]" if event else "[Cleared to save space.]"


def media_removed(why: str, event: int) -> str:
    return f"[An image or document from event {event} is left out here: {why}.]"


def steps_dropped(can_recall: bool) -> str:
    return "Earlier steps were dropped to make room." + (" Recall can search them." if can_recall else "")


def todo_list(todos: str) -> str:
    return f"Your to-do list stands as follows:\n{todos}"


def summarise(instructions: str, window: int) -> str:
    steer = f"\nThe user adds: {instructions}" if instructions else ""
    return (
        "<notice>\nPause the task and call no tool. The conversation above is about to be replaced by your "
        f"summary of it, so write what you would need to carry on without it, in at most {min(window // 16, 4000)} "
        "words:\n"
        "- what the user asked for, with every constraint and anything they must approve first, in their words;\n"
        "- what has been done and learned, with exact paths, names, commands, figures and errors;\n"
        "- what was tried and failed, and any call whose outcome is unknown;\n"
        f"- what remains, starting with the very next step.{steer}\n"
        "Reply with the summary alone.\n</notice>"
    )


def summary(text: str, can_recall: bool) -> str:
    recall = " Recall can search and read the original." if can_recall else ""
    return f"<summary>\nThis is your own summary of the conversation up to here.{recall}\n\n{text}\n</summary>"


def response_discarded(calls: list[str]) -> str:
    listed = "\n".join(calls)
    return f"A response of yours was lost. These calls in it may have taken effect, so check first:\n{listed}"


def turn_withdrawn(calls: list[str]) -> str:
    listed = "\n".join(calls)
    return f"A request was declined here, and is left out. These calls had been made for it by then:\n{listed}"


def retold_call(name: str, input: object) -> str:
    return f"{RETOLD_CALL}{name} with {json.dumps(input, ensure_ascii=False)}]"


def retold_result(text: str) -> str:
    return f"<tool-output>\n{text}\n</tool-output>"


def retold_other(kind: str) -> str:
    return f"[A block of type {kind} is left out here.]"


def side_prompt(kind: str, record: str) -> str:
    return (
        f"<record>\n{record}\n</record>\n\nThat is a record of an agent's work. {_SIDE_TASKS[kind]} Add nothing else."
    )


def failure(kind: str, status: int, message: str, tried: int, retry_at: float) -> str:
    """Tells the user the cause of a failed request, and the remedy."""
    cause = f"API error {status} ({kind})" if status >= 400 else f"Model request failed ({kind})"
    parts = [f"{cause}{f' after {tried} attempts' if tried > 1 else ''}: {message.rstrip('.')}."]
    if retry_at:
        parts.append(f"Try again at {datetime.datetime.fromtimestamp(retry_at, datetime.UTC):%Y-%m-%d %H:%M:%S} UTC.")
    return " ".join([*parts, _REMEDIES.get(kind, "")]).rstrip()

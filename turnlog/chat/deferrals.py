"""The model's own questions and plans, whose result is the person's answer."""

from string import ascii_lowercase

from rich.text import Text

from turnlog.chat.paint import Lines, Painter, exact, styled
from turnlog.chat.questions import Answer, Question, Unclear, refusal
from turnlog.events.content import Json
from turnlog.events.types import ApprovalRequested

SKIP = "/skip"


class Questions(Question):
    """AskUserQuestion, asked one question at a time."""

    def __init__(self, request: ApprovalRequested, painter: Painter) -> None:
        super().__init__(request, painter)
        self._asked: list[Json] = request.input.value["questions"]
        self._answers: list[str] = []

    def statement(self) -> Lines:
        title = Text(f"{'A subagent' if self.request.origin else 'Claude'} asks", "bold")
        lines = self._painter.wrapped(title, Text("? ", "bold yellow"))
        for asked in self._asked:
            lines += self._quoted(asked["question"], "bold")
            for key, option in _keyed(asked).items():
                lines += self._quoted(
                    f"  {key}. {': '.join(filter(None, [option['label'], option.get('description')]))}"
                )
        return lines

    def choices(self) -> Lines:
        asked = self._asked[len(self._answers)]
        place = f"({len(self._answers) + 1} of {len(self._asked)}) " * (len(self._asked) > 1)
        options = {key: exact(option["label"]) for key, option in _keyed(asked).items()}
        how = "Choose any, with commas, or type" if asked.get("multiSelect") else "Choose one, or type"
        help = f"{how if options else 'Type'} your own answer. {SKIP} gives none."
        lines = self._options(place + exact(" ".join(asked["question"].split())), options)
        return lines + self._painter.wrapped(styled(help, "dim"), "  ")

    def take(self, line: str) -> Answer | None:
        line = line.strip()
        self._answers.append("" if line.lower() == SKIP else _answer(self._asked[len(self._answers)], line))
        if len(self._answers) < len(self._asked):
            return None
        answers = {asked["question"]: said for asked, said in zip(self._asked, self._answers, strict=True) if said}
        return Answer(True, values=self.request.input.value | {"answers": answers}) if answers else Answer(False)


def _keyed(asked: Json) -> dict[str, Json]:
    """Numbers the options, or letters them if a label could be taken for a number."""
    options = asked.get("options", ())
    if any(option["label"].strip().isdecimal() for option in options):
        return dict(zip(ascii_lowercase, options, strict=False))
    return {str(number): option for number, option in enumerate(options, 1)}


def _answer(asked: Json, line: str) -> str:
    """Turns keys into their labels. Any other line is the answer as it stands."""
    options, keys = _keyed(asked), line.lower().replace(",", " ").split()
    if not keys:
        raise Unclear(f"Type an answer, or {SKIP}.")
    if all(key in options for key in keys):
        if len(set(keys)) > 1 and not asked.get("multiSelect"):
            raise Unclear("Choose only one.")
        return ", ".join(options[key]["label"] for key in dict.fromkeys(keys))
    if "1" in options and all(key.isdecimal() for key in keys):
        raise Unclear(f"The choices are 1 to {len(options)}. Give any other answer with a word in it.")
    return line


class Plan(Question):
    """ExitPlanMode."""

    def statement(self) -> Lines:
        title = self._painter.wrapped(Text("Claude has a plan", "bold"), Text("? ", "bold yellow"))
        return title + self._quoted(self.request.input.value["plan"])

    def choices(self) -> Lines:
        options = {
            "y": "yes, and ask before each change",
            "e": "yes, and accept edits",
            "n": "no, stay in plan mode; words after it go to the model",
        }
        return self._options("Go ahead with this plan?", options)

    def take(self, line: str) -> Answer:
        word = line.strip().lower()
        if word in ("y", "yes", "e", "edits"):
            return Answer(True, values={"mode": "acceptEdits" if word[0] == "e" else "default"})
        if refused := refusal(line):
            return refused
        raise Unclear("Type one of the letters above, and then Enter.")

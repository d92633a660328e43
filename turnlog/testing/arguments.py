"""Arguments for a tool, drawn from its schema by hypothesis-jsonschema."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from turnlog.actors.executor.tool import Tool
from turnlog.events.content import Json, encode
from turnlog.events.errors import ConfigError

try:
    from hypothesis import HealthCheck, Phase, given, settings
    from hypothesis import strategies as st
    from hypothesis_jsonschema import from_schema
except ImportError as error:
    raise ImportError("drawing arguments needs Hypothesis: install turnlog with its testing extra") from error

EXAMPLES = 60
_examples: dict[bytes, list[Json]] = {}  # by the tool's definition


def arguments(tool: Tool) -> st.SearchStrategy[Any]:
    """Inputs that fit the tool's schema, and that the tool accepts."""

    def accepted(input: Any) -> bool:
        try:
            tool.validate(input)
        except Exception:
            return False
        return True

    return from_schema({"additionalProperties": False} | _as_draft_7(tool.schema)).filter(accepted)


def examples(tool: Tool) -> list[Json]:
    """A fixed sample of `arguments`, for a simulation to choose from by its seed. Raises if there are none."""
    key = encode(tool.definition())
    if key not in _examples:
        with ThreadPoolExecutor(1) as pool:  # the caller's thread may be in a Hypothesis test of its own
            _examples[key] = pool.submit(_sample, tool).result()
    return _examples[key]


def _as_draft_7(schema: Any) -> Any:
    """The library reads that draft, which spells a tuple otherwise."""
    if isinstance(schema, list):
        return [_as_draft_7(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    names = {"prefixItems": "items", "items": "additionalItems"} if isinstance(schema.get("prefixItems"), list) else {}
    return {names.get(name, name): _as_draft_7(part) for name, part in schema.items()}


def _sample(tool: Tool) -> list[Json]:
    found: list[Json] = []
    quietly = settings(
        max_examples=EXAMPLES, derandomize=True, database=None, deadline=None, phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )  # fmt: skip

    def collect(input: Json) -> None:
        found.append(input)

    try:
        quietly(given(arguments(tool))(collect))()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise ConfigError(f"cannot draw arguments for {tool.spec.name}, so give its inputs ({problem:.300})") from None
    return found

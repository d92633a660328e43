"""What labels, a budget and tracing each add to a step, as processor time against a plain session in the same run.

The scripted API runs in another process, so the figures are the engine's alone. Spans are encoded as OTLP and dropped.
"""

import os
import subprocess
import sys
import time
from statistics import median

from common import sealed, table
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from turnlog import Budget, Engine, tool

STEPS, SESSIONS, ROUNDS = 20, 5, 7
SERVER = f"""
import sys
from turnlog.testing import ScriptedAPI, call
with ScriptedAPI(lambda r: call("look", n=len(r.messages)) if len(r.messages) < {2 * STEPS - 1} else "Done.") as api:
    print(api.url, flush=True)
    sys.stdin.read()
"""


@tool(read_only=True)
def look(n: int) -> str:
    return str(n)


class Encoder(SpanExporter):
    def export(self, spans):
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


def step_ms(engine, labels, provider):
    began = time.process_time()
    for _ in range(SESSIONS):
        assert engine.session(labels=labels).run("Go").steps == STEPS
    provider.force_flush()
    return (time.process_time() - began) / SESSIONS / STEPS * 1000


def main():
    provider, acme = TracerProvider(), {"tenant": "acme"}
    provider.add_span_processor(BatchSpanProcessor(Encoder()))
    cases = {
        "Plain": (None, {}),
        "With a label": (acme, {}),
        "Under a budget": (acme, {"budgets": [Budget("tenant", 1e6)]}),
        "Traced": (None, {"tracer_provider": provider}),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with sealed() as folder, subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
        os.environ["ANTHROPIC_BASE_URL"] = server.stdout.readline().strip()
        engines = {name: Engine(folder / name, tools=[look], cwd=folder, **case[1]) for name, case in cases.items()}
        rounds = [{name: step_ms(engines[name], cases[name][0], provider) for name in cases} for _ in range(ROUNDS)]
        for engine in engines.values():
            engine.close()
    figures = {name: median(one[name] for one in rounds[1:]) for name in cases}
    rows = [(name, f"{ms:.2f} ms", f"{ms / figures['Plain']:.2f}x") for name, ms in figures.items()]
    table(["Session", "Processor time a step", "Against plain"], rows)


if __name__ == "__main__":
    main()

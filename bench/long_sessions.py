"""Sessions that outgrow their window many times over: each must finish, with no request refused, at a flat cost."""

import base64
import io
import multiprocessing
import os
import random
from collections import Counter
from itertools import pairwise
from statistics import median

import psutil
from common import sealed, source_text, table

from turnlog import Engine, tool
from turnlog import events as ev
from turnlog.testing import ScriptedAPI, call

TEXT = source_text()
WINDOW = 100_000


def stretch(step: int, chars: int) -> str:
    start = step * 7919 % (len(TEXT) - chars)
    return TEXT[start : start + chars]


def picture(step: int) -> list[dict]:
    from PIL import Image

    width = 2500 if step % 17 == 0 else 600
    Image.frombytes("L", (width, 300), random.Random(step).randbytes(width * 300)).save(file := io.BytesIO(), "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file.getvalue()).decode()}
    return [{"type": "image", "source": source}]


# Steps, the model's words a step, the tool's result, the server's real window, and the engine's options.
CASES = {
    "2 KB results": (5000, 40, lambda step: stretch(step, 2048), WINDOW, {"context_window": WINDOW}),
    "Long prose": (1000, 8000, lambda step: "ok", WINDOW, {"context_window": WINDOW}),
    "3 MB results": (200, 40, lambda step: stretch(step, 3_000_000), WINDOW, {"context_window": WINDOW}),
    "An image a step": (400, 40, picture, WINDOW, {"context_window": WINDOW}),
    "A 4,096-token window, believed 1M": (1000, 200, lambda step: stretch(step, 2048), 4096, {}),
}


def serve(case: str, pipe) -> None:
    """In a process of its own, so that its memory and time are not the engine's."""
    total, said, _, window, _ = CASES[case]
    steps = iter(range(total + 1))

    def script(_):
        step = next(steps)
        return "Done." if step == total else [stretch(step, said) + ".", call("work", step=step)]

    with ScriptedAPI(script, think=True, keep=False, window=window, models_api=False) as api:
        pipe.send(api.env)
        pipe.recv()
        pipe.send(len(api.refused))


def run(case: str, store, report) -> None:
    total, _, output, _, options = CASES[case]
    pipe, far_end = multiprocessing.Pipe()
    (server := multiprocessing.get_context("spawn").Process(target=serve, args=(case, far_end))).start()
    os.environ.update(pipe.recv())
    process, memory, cpu = psutil.Process(), {}, {}

    @tool(read_only=True)
    def work(step: int):
        if step % (total // 10) == 0 or step == total - 1:
            used = process.memory_info()
            memory[step], cpu[step] = (used.rss - getattr(used, "shared", 0)) / 1e6, sum(process.cpu_times()[:2])
        return output(step)

    with Engine(store, tools=[work], **options) as engine:
        result = engine.session("long").run("Work until it is done.")
        layers = Counter(
            e.reason for e in engine.log.events("long", content=False) if isinstance(e, ev.HistoryRewritten)
        )
    pipe.send(None)
    refused = pipe.recv()
    server.join()
    assert result.text == "Done.", result.text
    marks = sorted(cpu)
    each = [1e3 * (cpu[b] - cpu[a]) / (b - a) for a, b in pairwise(marks)]
    report.put(
        [
            case,
            f"{total:,}",
            refused,
            f"{median(each[1:4]):.1f} → {median(each[-3:]):.1f}",
            f"{memory[marks[1]]:.0f} → {memory[marks[-1]]:.0f}",
            ", ".join(f"{count} {layer}" for layer, count in layers.most_common()),
        ]
    )


if __name__ == "__main__":
    spawn, rows = multiprocessing.get_context("spawn"), []
    with sealed() as folder:
        for number, case in enumerate(CASES):
            (
                engine_process := spawn.Process(target=run, args=(case, folder / str(number), report := spawn.Queue()))
            ).start()
            engine_process.join()
            rows.append(report.get_nowait())
    table(
        ["Session", "Steps", "Refused", "CPU ms a step, early → late", "Private MB, a tenth in → end", "Boundaries"],
        rows,
    )

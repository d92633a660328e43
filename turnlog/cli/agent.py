"""`turnlog` with no subcommand: one turn with -p, a client's session over stream-json, or else the chat."""

import argparse
import difflib

from turnlog import __version__
from turnlog.cli import COMMANDS
from turnlog.cli.flags import add_engine_flags
from turnlog.cli.launch import add_session_flags

_UNSUPPORTED = {
    "--plugin-dir": "put the plugin's skills, commands and agents under .claude/",
    "--session-mirror": "the store is already durable, and `turnlog export` copies a session",
    "--resume-drops-turn": "--resume-session-at with --fork-session drops nothing from the log",
    "--agent": "give the agent's prompt, tools and model as the session's own",
    "--managed-settings": "use --settings, or the managed settings file",
    "--project-config-root": "settings are found from the working folder",
}
_LINE_BYTES_MIN = 100_000


def agent_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "turnlog [-p] [FLAG ...] [PROMPT]\n       turnlog COMMAND [--help] ..."
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    listed = "\n".join(f"  {name:<10} {summary}" for name, (_, summary) in COMMANDS.items())
    parser.description = f"A durable agent for Claude. With no command and no -p, it chats.\n\ncommands:\n{listed}"
    parser.add_argument("prompt", nargs="*", default=[], metavar="PROMPT", help="with -p, stdin is added to it")
    parser.add_argument("-p", "--print", action="store_true", help="run one turn, print its result and exit")
    parser.add_argument("-v", "--version", action="version", version=f"turnlog {__version__}")
    add_output_flags(parser)
    group = parser.add_argument_group("input from a program")
    group.add_argument("--input-format", choices=("text", "stream-json"), default="text")
    group.add_argument("--replay-user-messages", action="store_true", help="echo each prompt as the model gets it")
    group.add_argument("--permission-prompt-tool", metavar="stdio", help="ask the client about calls")
    for flag in _UNSUPPORTED:
        group.add_argument(flag, nargs="?", const="", help=argparse.SUPPRESS)
    group.add_argument("--permission-prompts", choices=("host", "none"), help=argparse.SUPPRESS)
    # The SDKs pass these. Each is always so, or asks only for a debug log, which the session's own log replaces.
    for flag in ("--await-initialize", "--allow-dangerously-skip-permissions", "--debug", "--debug-to-stderr"):
        group.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
    for flag in ("--initialize-fields", "--debug-file"):
        group.add_argument(flag, help=argparse.SUPPRESS)
    add_session_flags(parser)
    add_engine_flags(parser)
    parser.set_defaults(prompt_after_list=None)


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--output-format", choices=("text", "json", "stream-json"), default="text")
    group.add_argument("--verbose", action="store_true", help="with text, name each call on stderr")
    group.add_argument("--include-partial-messages", action="store_true", help="add the API's stream events")
    group.add_argument("--include-hook-events", action="store_true", help="add a line as each hook starts and ends")
    group.add_argument("--forward-subagent-text", action="store_true", help="add subagents' text to their calls")
    group.add_argument("--max-line-bytes", type=_line_bytes, default=1_000_000, metavar="N", help="of stream-json")


def agent_command(args: argparse.Namespace) -> int:
    _check_usage(args)
    args.prompt = " ".join(filter(None, [args.prompt_after_list, *args.prompt]))
    if args.input_format == "stream-json":
        from turnlog.cli.client import serve_client

        return serve_client(args, unsupported(args))
    if not args.print:
        from turnlog import chat

        return chat.run(args)

    from turnlog.cli.prompt import read_prompt

    content = read_prompt(args)

    from turnlog.cli.headless import answer

    return answer(args, content)


def unsupported(args: argparse.Namespace) -> str:
    """What is wrong, if a flag asks for something that turnlog lacks."""
    for flag, instead in _UNSUPPORTED.items():
        if getattr(args, flag[2:].replace("-", "_")) is not None:
            return f"{flag} is not supported: {instead}"
    if args.permission_prompt_tool not in (None, "stdio"):
        return "--permission-prompt-tool supports only stdio: use can_use_tool, or a PermissionRequest hook"
    return ""


def _check_usage(args: argparse.Namespace) -> None:
    if args.input_format == "stream-json":
        if args.output_format != "stream-json":
            args.usage_error("--input-format stream-json needs --output-format stream-json")
        if any(args.prompt) or args.prompt_after_list:  # an SDK passes a flag's empty value as a word
            args.usage_error("with --input-format stream-json, prompts come on stdin")
        return
    if problem := unsupported(args):
        args.usage_error(problem)
    if args.permission_prompts and not args.print:
        args.usage_error("--permission-prompts needs -p or --input-format stream-json")
    if args.permission_prompt_tool:
        args.usage_error("--permission-prompt-tool needs --input-format stream-json")
    if args.print:
        return
    if args.prompt and len(args.prompt[0].split()) == 1:
        meant = {name: name for name in COMMANDS} | {"help": "--help", "version": "--version"}
        for name in difflib.get_close_matches(args.prompt[0].lower(), meant, n=1, cutoff=0.75):
            args.usage_error(f"did you mean `turnlog {meant[name]}`? A command goes first")
    if len(args.prompt) > 1:
        args.usage_error(f"there is no command {args.prompt[0]!r:.60}, and a prompt goes in quotes")
    if args.output_format != "text":
        args.usage_error("--output-format needs -p")


def _line_bytes(text: str) -> int:
    if not text.isdecimal() or int(text) < _LINE_BYTES_MIN:
        raise argparse.ArgumentTypeError(f"it must be a number of at least {_LINE_BYTES_MIN}")
    return int(text)

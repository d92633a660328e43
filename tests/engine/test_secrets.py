"""Secrets in what tools, files and errors say reach neither the log nor the provider, and other text is untouched."""

import base64
import json
import re

import anthropic
import pytest
from support import eventually, of_type, result_texts

from turnlog import ToolContext, ToolProgress, audit, tool
from turnlog import events as ev
from turnlog.actors.masking import Masker, secret_values
from turnlog.config import environment
from turnlog.config.options import Options
from turnlog.testing import call

GITHUB = "ghp_" + "aB3" * 12
STRIPE = "sk_live_" + "aB3" * 8
VALUE = "Z~1Z~2-Z~3Z~4?Z~5Z~6>Z~7Z~8Z~9Z~"
BODY = "MIIEvQIBADANBgkq" * 4
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))


def logged(session):
    return str([ev.describe(event) for event in session.events()])


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"origin https://x:{GITHUB}@example.com/a.git", "origin https://x:[masked]@example.com/a.git"),
        (f"żółć \x1b[31m{STRIPE}\x1b[0m.", "żółć \x1b[31m[masked]\x1b[0m."),
        ("id AKIA" + "A1B2" * 4 + ".", "id [masked]."),
        ("redis://:p@ss1@db:6379/0", "redis://:[masked]@db:6379/0"),
        ("Bearer eyJ" + "a1" * 9 + ".eyJ" + "b2" * 9 + "." + "c3" * 9, "Bearer [masked]"),
        ('.env:2:DB_PASSWORD="tr0ub4dor&3"\r\nA=1', '.env:2:DB_PASSWORD="[masked]"\r\nA=1'),
        (f"1\t{BEGIN}\n2\t{BODY}\n3\tAb1==\n4\t{END}", f"1\t{BEGIN}\n2\t[masked]\n3\t[masked]\n4\t{END}"),
        (rf'"{BEGIN}\n{BODY}\nAb1=\n{END}\n"', rf'"{BEGIN}\n[masked]\n[masked]\n{END}\n"'),
        (f"{BEGIN}\n{BODY}", f"{BEGIN}\n[masked]"),
        (f"{BODY}\n{END}", f"[masked]\n{END}"),
        ('given a"b/c 1234, "a\\"b/c 1234" or a%22b%2Fc%201234', 'given [masked], "[masked]" or [masked]'),
    ],
)
def test_secrets_are_masked(text, masked):
    assert Masker(['a"b/c 1234']).text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "postgres://user:password@localhost and https://u:${TOKEN}@h and f'https://{user}:{pw}@h'",
        "https://example.com:8080/@ann and ssh://git@example.com:22/a and mailto:ann@example.com",
        "task-" + "a1" * 20 + " sk_test_" + "x" * 24 + " npm_config_cache_folder_for_everything",
        f'HEADER = "{BEGIN}"\ndef is_key(text):\n    return HEADER in text  # {"a1" * 20}\n',
        "API_KEY=os.environ['KEY1']\nMAX_TOKENS=100000000\nTOKEN_FILE=/run/token1\nSECRET_KEY=$OTHER_1234",
        "commit " + "0f" * 20 + " sha512-" + BODY,
    ],
)
def test_ordinary_text_is_not(text):
    assert Masker([]).text(text) == text


@pytest.mark.parametrize("others", [0, 10])  # with many values, an index is used
@pytest.mark.parametrize("value", ["pw~4?x>1", VALUE])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\\n", "\n    ", "\n12\t", "\nk8s/a-b.yaml:12:"])
def test_base64_is_masked_at_any_offset_and_across_wrapped_lines(others, value, ending):
    masker = Masker([value, *(f"another-s3cr3t-{n}" for n in range(others))])
    for lead in range(60):
        lines = base64.encodebytes(b"." * lead + value.encode() + b"." * 9).decode().split()
        masked = masker.text(ending.join(lines)).split(ending)
        assert len(masked) == len(lines)
        left = len("".join(masked).replace("[masked]", ""))
        assert 0 <= left - (len("".join(lines)) - len(value) * 4 // 3) <= 1


def test_hex_and_dumps_are_masked():
    masker, data = Masker([VALUE]), b"0123456789" + VALUE.encode() + b"." * 40
    assert masker.text(f"{VALUE.encode().hex()} {VALUE.encode().hex().upper()}") == "[masked] [masked]"
    rows = [(at, data[at : at + 16]) for at in range(0, len(data), 16)]
    for form, group in (("{:08x}: {}  {}", -2), ("{:08x}  {}  |{}|", 1)):
        dump = [form.format(at, row.hex(" ", group), row.decode()) for at, row in rows]
        assert masker.text("\n".join(dump)).split("\n") == [f"{row[:10]}[masked]" for row in dump[:3]] + dump[3:]


def test_overlapping_secrets_and_one_of_several_lines_keep_the_lines():
    masker = Masker(["abcd1234efgh", "efgh5678ijkl", "first 1\nsecond 2"])
    assert masker.text("<abcd1234efgh5678ijkl> first 1\nsecond 2.") == "<[masked]> [masked]\n[masked]."


@pytest.fixture
def told(api, make_engine):
    """Makes calls, a turn each, in a session that has a secret. Gives the last result, after a look for pieces."""
    tools = ["Read", "Grep", "Bash", "TaskOutput"]
    engine = make_engine(tools=tools, permission_mode="bypassPermissions", env={"SHOP_KEY": VALUE}, attachments=True)

    def run(step, prompt="go", **options):
        api.script = [step, "Done.", "Done."]
        (session := engine.session("s", **options)).run(prompt)
        assert not re.search("Z~|aB3aB3|IBADAN", logged(session))
        return "".join(result_texts(api.requests[-1])[-1:])

    return run


@pytest.mark.parametrize("secret", [VALUE, GITHUB])
def test_reading_searching_and_attaching_show_no_part_of_a_secret(told, tmp_path, secret):
    (tmp_path / "a.txt").write_text(f"{'. ' * 240}{secret}{' .' * 120}\n")
    assert told(call("Grep", pattern="^", output_mode="content")).endswith("[masked] [... omitted end of long line]")
    assert told(call("Read", file_path="a.txt", column=495)).startswith("1\t[masked] .")
    (tmp_path / "b.txt").write_text(f"{'. ' * 14_855}{secret}{' .' * 200}\n")
    assert "[masked]\n[This line goes on" in told(call("Read", file_path="b.txt"))
    told("Seen.", "See @b.txt")


def test_a_page_from_the_middle_of_a_private_key_is_masked(told, tmp_path):
    (tmp_path / "key").write_text("\n".join([BEGIN, *[BODY] * 9, END]))
    assert told(call("Read", file_path="key", offset=4, limit=2)).startswith("4\t[masked]\n5\t[masked]\n")
    page = told(call("Grep", pattern=".", output_mode="content", offset=3, head_limit=1))
    assert page.startswith("key:4:[masked]\n")


def test_output_that_is_cut_shows_no_part_of_a_secret(told, monkeypatch):
    monkeypatch.setattr("turnlog.tools.builtin.bash.OUTPUT_BYTES_MAX", 20)
    for gap in (1, 20_000):
        said = told(call("Bash", command=f'printf "%s%{gap}s%s" $SHOP_KEY "" $SHOP_KEY'))
        assert re.fullmatch(r"\[masked\]\n\[Output truncated.*\]\n\[masked\]", said)


@pytest.mark.parametrize(("secret", "written"), [("$SHOP_KEY", 5), ("$(cat token)", 20)])
def test_a_secret_that_a_task_writes_in_two_parts_is_masked(told, tmp_path, secret, written):
    (tmp_path / "token").write_text(GITHUB)
    parts = f's={secret}; printf "is ${{s:0:{written}}}"; touch 1; until [ -e go ]; do sleep 0.01; done'
    told(call("Bash", command=f'{parts}; echo "${{s:{written}}} ok"; touch 2; sleep 60', run_in_background=True))
    eventually((tmp_path / "1").exists)
    assert told(call("TaskOutput", task_id=1)).startswith("is \n")
    (tmp_path / "go").touch()
    eventually((tmp_path / "2").exists)
    assert told(call("TaskOutput", task_id=1)).startswith("[masked] ok\n")


def test_progress_and_a_hooks_long_answer_show_no_part_of_a_secret(api, make_engine):
    @tool
    def work(context: ToolContext) -> str:
        context.progress(f"using {VALUE}")
        return "done"

    context = f"{'.' * 4990}{VALUE}{'.' * 20_000}{VALUE}{'.' * 4990}"
    hooks = {"PreToolUse": [lambda _: {"hookSpecificOutput": {"additionalContext": context}}]}
    session, api.script = (
        make_engine(tools=[work], hooks=hooks, env={"SHOP_KEY": VALUE}).session(),
        [call("work"), "Ok"],
    )
    assert [item.text for item in session.stream("go") if isinstance(item, ToolProgress)] == ["using [masked]"]
    assert "[masked]\\n[20,0" in api.requests[-1].body.decode()
    assert "Z~" not in logged(session)


@pytest.mark.parametrize(
    ("platform", "variable"),
    [
        ("AnthropicBedrock", "AWS_SECRET_ACCESS_KEY"),
        ("AnthropicBedrock", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        ("AnthropicVertex", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("AnthropicFoundry", "AZURE_CLIENT_SECRET"),
    ],
)
def test_the_models_cloud_credentials_reach_a_command_only_by_name(api, make_engine, monkeypatch, platform, variable):
    def has_it(engine, **options):
        services = engine.runtime.services
        return environment.current(services, "s", Options(**options)).get(variable) == VALUE

    monkeypatch.setenv(variable, VALUE)
    given = {"AnthropicBedrock": {"aws_region": "us-east-1"}, "AnthropicFoundry": {"api_key": "none"}}
    client = getattr(anthropic, platform)(base_url=api.url, **given.get(platform, {"region": "r", "project_id": "p"}))
    engine = make_engine(client=client)
    assert (has_it(make_engine()), has_it(engine)) == (True, False)
    assert has_it(engine, env={variable: f"${{{variable}}}"}) and has_it(engine, env={variable: VALUE})


def test_a_variable_is_secret_by_its_name_unless_its_value_is_ordinary_text():
    secret = ["GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "apiKey", "X-Api-Key", "MYSQL_PWD"]
    plain = ["PWD", "OLDPWD", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "TOKEN_URL", "KEYBOARD", "STRIPE_PUBLIC_KEY"]
    assert [name for name in secret + plain if list(secret_values({name: "s3cr3t-v4lue"}))] == secret
    for value in ("postgres", "true", "/run/secrets/token", "dummy-key", "12345678"):
        assert not list(secret_values({"DB_PASSWORD": value}))
    assert list(secret_values({"DATABASE_URL": "postgres://ann:s3cr3t%21x@db/shop"})) == ["s3cr3t!x"]


def test_a_sessions_values_are_masked_in_results_and_errors_and_only_there(api, make_engine, monkeypatch):
    @tool(read_only=True)
    def connect(fail: bool) -> str:
        if fail:
            raise OSError("refused: ann-s3cr3t and process-s3cr3t")
        return "ann-s3cr3t"

    engine = make_engine(tools=[connect])
    monkeypatch.setenv("SHOP_TOKEN", "process-s3cr3t")
    api.script = [[call("connect", fail=False), call("connect", fail=True)], "Done."] * 2
    (ann := engine.session(env={"DB_PASSWORD": "ann-s3cr3t"})).run("go")
    engine.session().run("go")
    assert result_texts(api.requests[1]) == ["[masked]", "OSError: refused: [masked] and [masked]"]
    assert "s3cr3t" not in logged(ann)
    assert result_texts(api.requests[3])[0] == "ann-s3cr3t"


def test_masking_can_be_turned_off(api, make_engine):
    api.script = [call("issue"), "Done."]
    make_engine(tools=[tool(name="issue")(lambda: GITHUB)], mask_secrets=False).session().run("go")
    assert result_texts(api.requests[1]) == [GITHUB]


@pytest.fixture
def changed(api, make_engine, tmp_path):
    """Reads a .env file, makes one more call, and gives the session."""

    def run(change):
        (tmp_path / ".env").write_text(f"A={GITHUB}\nB={STRIPE}\nPORT=1\n")
        api.script = [call("Read", file_path=".env"), change, "Done."]
        engine = make_engine(tools=["Read", "Write", "Edit", "Bash"], permission_mode="bypassPermissions")
        (session := engine.session("s")).run("go")
        return session

    return run


def test_an_edit_beside_a_secret_keeps_it_and_can_be_rewound(changed, tmp_path):
    session = changed(call("Edit", file_path=".env", old_string="PORT=1", new_string="PORT=2"))
    assert (tmp_path / ".env").read_text() == f"A={GITHUB}\nB={STRIPE}\nPORT=2\n"
    assert "aB3" not in logged(session)
    audit.rewind(session.engine.log, "s", 2, "before")
    assert (tmp_path / ".env").read_text() == f"A={GITHUB}\nB={STRIPE}\nPORT=1\n"


@pytest.mark.parametrize(
    "change",
    [
        call("Write", file_path=".env", content="A=[masked]\nB=[masked]\nPORT=2\n"),
        call("Write", file_path="copy.env", content="A=[masked]\n"),
        call("Edit", file_path=".env", old_string="B=[masked]", new_string="C=[masked]"),
        call("Bash", command="echo 'A=[masked]' > .env"),
    ],
)
def test_a_mask_is_never_written_in_a_secrets_place(changed, tmp_path, change):
    refusal = of_type(changed(change), ev.ToolFinished)[1].result.text
    assert "stands for a secret" in refusal
    assert (tmp_path / ".env").read_text() == f"A={GITHUB}\nB={STRIPE}\nPORT=1\n"
    assert not (tmp_path / "copy.env").exists()


def test_a_utf16_file_with_a_secret_is_edited_and_not_copied_into_the_log(api, make_engine, tmp_path):
    (tmp_path / "a.env").write_text(f"A={GITHUB}\nPORT=1\n", encoding="utf-16")
    edit = call("Edit", file_path="a.env", old_string="PORT=1", new_string="PORT=2")
    api.script = [call("Read", file_path="a.env"), edit, "Done."]
    (session := make_engine(tools=["Read", "Edit"], permission_mode="acceptEdits").session()).run("go")
    assert (tmp_path / "a.env").read_text(encoding="utf-16") == f"A={GITHUB}\nPORT=2\n"
    assert of_type(session, ev.WritePlanned)[0].plan.value.keys() == {"path", "before", "after"}


def test_what_the_model_writes_is_written_as_it_is(changed, tmp_path):
    changed(call("Write", file_path="fixture.txt", content=GITHUB))
    assert (tmp_path / "fixture.txt").read_text() == GITHUB


def test_an_attached_file_and_an_imported_transcript_are_masked(api, make_engine, tmp_path):
    (tmp_path / "notes.txt").write_text(STRIPE)
    engine, api.script = make_engine(tools=["Read"], attachments=True), "Done."
    engine.session("typed").run("See @notes.txt")
    entry = {"type": "user", "message": {"content": f"The key is {STRIPE}"}}
    audit.import_session(engine.log, [json.dumps(entry).encode()], id="imported")
    for id in ("typed", "imported"):
        assert "[masked]" in logged(engine.session(id))
        assert STRIPE not in logged(engine.session(id))

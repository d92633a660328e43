"""Secrets in what tools, files and errors say reach neither the log nor the provider, and other text is untouched."""

import json

import pytest
from support import of_type, result_texts

from turnlog import audit, tool
from turnlog import events as ev
from turnlog.actors.masking import Masker, secret_values
from turnlog.testing import call

GITHUB = "ghp_" + "aB3" * 12
STRIPE = "sk_live_" + "aB3" * 8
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

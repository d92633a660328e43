"""The daemon's signing key is out of its agents' reach."""

from support import result_texts

from turnlog import audit
from turnlog.daemon import Checkpoints
from turnlog.testing import call


def test_no_piece_of_the_signing_key_can_be_read(api, start, tmp_path):
    audit.generate_signing_key(key := tmp_path / "signing.key", "shop")
    api.add(call("Bash", command="cut -c28-50 signing.key"), "Done.")
    daemon = start(tools=["Bash"], app={"checkpoints": Checkpoints(key, tmp_path / "checkpoints")})
    daemon.say("s")
    daemon.until("s")
    assert key.read_text()[27:50] not in result_texts(api.requests[1])[0]

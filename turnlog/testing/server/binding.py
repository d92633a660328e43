"""Thinking is bound to what came before it. One walk serves both to check old blocks and to sign new ones."""

from hashlib import blake2b

from turnlog.testing.server.blocks import SIGNATURE_FIELDS, Block
from turnlog.testing.server.errors import Refused
from turnlog.testing.server.prompt import Prompt
from turnlog.testing.server.signatures import NO_BLOCK, Seal, thought_digest


class Binding:
    """The conversation so far, as a signature records it.

    A block's digest covers its role and nothing of its message, so neighbours of one role are as good as merged.
    """

    def __init__(self, prompt: Prompt) -> None:
        head = b"".join([block.digest for block in (*prompt.tools.loaded, *prompt.system)])
        self._prefix = blake2b(head, digest_size=16)
        self._deferred = prompt.tools.deferred
        self._previous = NO_BLOCK
        self._adjacent = False
        self.dropped: list[str] = []  # paths of the blocks that `drop_block` removed
        self.refused: Refused | None = None  # for the first block that is not acceptable
        self._walk(prompt)

    def prefix(self) -> bytes:
        return self._prefix.digest()

    def add(self, block: Block) -> None:
        """Go past a block that is neither thinking nor blank."""
        self._prefix.update(block.digest)
        self._adjacent = False
        for name in block.references:
            if name in self._deferred:
                self._prefix.update(self._deferred[name].digest)

    def sign(self, thought: str) -> str:
        """Go past a new thinking block, and return its signature."""
        seal = Seal(self.prefix(), self._previous, self._adjacent, thought_digest(thought))
        self._previous, self._adjacent = seal.identity(), True
        return seal.signature()

    def _walk(self, prompt: Prompt) -> None:
        for index, message in enumerate(prompt.messages):
            for block in message.blocks:
                if block.kind not in SIGNATURE_FIELDS:
                    self.add(block)
                elif block.seal and not block.edited and (self._holds(block.seal) or not prompt.model.binds_thinking):
                    self._previous, self._adjacent = block.identity, True
                elif self.refused is None:
                    self._reject(prompt, index, block)

    def _holds(self, seal: Seal) -> bool:
        # The oldest blocks may be left out, but not one that this block directly followed.
        linked = seal.previous == self._previous or (self._previous == NO_BLOCK and not seal.adjacent)
        return linked and seal.prefix == self._prefix.digest()

    def _reject(self, prompt: Prompt, index: int, block: Block) -> None:
        path = prompt.path(index, block)
        invalid = f"{path}: Invalid `{SIGNATURE_FIELDS[block.kind]}` in `{block.kind}` block"
        controls = (prompt.parameters.get("thinking") or {}).get("block_binding") or {}
        if block.edited and all(later.role != "assistant" for later in prompt.messages[index + 1 :]):
            self.refused = Refused(
                f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified."
            )
        elif block.edited or block.seal is None:
            self.refused = Refused(invalid)
        elif controls.get("prefix_mismatch_behavior") == "drop_block":
            self.dropped.append(path)
        else:
            self.refused = Refused(
                f"{invalid}. The block is bound to a different conversation. Remove it and all later thinking."
            )

from collections.abc import Sequence

from typing_extensions import disjoint_base

from rlxbuf.errors import CastError

@disjoint_base
class CastReporter(tuple[int, ...]):
    def __call__(self, index: int, site: int, values: Sequence[int], step: int | None, op: int) -> CastError: ...

def lasting_blocks() -> tuple[int, int]: ...

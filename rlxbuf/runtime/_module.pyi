from typing import final

from rlxbuf.runtime._device import Device

@final
class Module: ...

def load_module(device: Device, source: str, what: str) -> tuple[Module, str]: ...

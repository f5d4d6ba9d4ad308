"""Missing waits: two streams, or a stream and the host, use the same bytes with nothing between."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from warplens.causes import Cause
from warplens.programs.allocations import Block
from warplens.programs.device import Device, add_once
from warplens.programs.streams import Operation, Stream
from warplens.report import VERBS, Extent

# Extents of one allocation, for each stream. These bound the cost of a launch.
_MOST_KEPT, _MOST_KEPT_LARGE = 512, 64
_LARGE_BITS = 4096  # bytes, which an extent with gaps takes to list what it has
_DOES = VERBS | {"allocate": "allocates", "free": "frees"}
_DOING = {
    "load": "reading", "store": "writing", "atomic": "updating", "allocate": "allocating",
    "free": "freeing",
}  # fmt: skip


class Races:
    def __init__(self, device: Device) -> None:
        self._device = device
        # What the host has not waited for. Each extent has its latest operation, the oldest first.
        self._uses: dict[Block, dict[Stream, dict[Extent, Operation]]] = defaultdict(dict)
        self._blocks: dict[Operation, set[Block]] = defaultdict(set)
        self.changed: set[Block] = set()  # since the guard last looked

    def add(self, operation: Operation, extents: Sequence[Extent]) -> None:
        for extent in extents if self._device.is_xray else ():
            allocation = self._device.heap.find(extent.start)
            assert allocation
            block = self._device.memory.block_of(allocation)
            if rival := next(self._rivals(block, extent, operation), None):
                self._report_streams(block, operation, extent, *rival)
            own = self._uses[block].setdefault(operation.stream, {})
            if not own.pop(extent, None):
                self.changed.add(block)
            own[extent] = operation
            while len(own) > (_MOST_KEPT_LARGE if len(extent.bits) > _LARGE_BITS else _MOST_KEPT):
                del own[next(iter(own))]
            self._blocks[operation].add(block)

    def forget(self, operation: Operation) -> None:
        """The host has waited for it."""
        for block in self._blocks.pop(operation, ()):
            own = self._uses[block].get(operation.stream, {})
            while own and own[oldest := next(iter(own))].is_awaited:
                del own[oldest]
                self.changed.add(block)
            if not own:
                self._uses[block].pop(operation.stream, None)
            if not self._uses[block]:
                del self._uses[block]

    def in_use(self, block: Block) -> list[Extent]:
        return [extent for own in self._uses.get(block, {}).values() for extent in own]

    def host_uses(self, block: Block, extent: Extent) -> None:
        device = self._device
        for earlier, other, address in list(self._rivals(block, extent, None)):
            if earlier.signals_host:  # the host polls a flag, which is a way to wait
                device.streams.hold_host(earlier)
                device.streams.learn(earlier)
            elif not earlier.is_awaited:
                self._report_host(block, extent, earlier, other, address)
                del self._uses[block][earlier.stream][other]  # a loop need not stop at each byte
                self.changed.add(block)

    def _rivals(
        self, block: Block, extent: Extent, operation: Operation | None
    ) -> Iterator[tuple[Operation, Extent, int]]:
        """Uses that clash with an operation's, or the host's, and the first address of each."""
        start, end = extent.start, extent.end
        for stream, own in self._uses.get(block, {}).items():
            ordered = operation.follows.get(stream, 0) if operation else 0
            for other, earlier in reversed(own.items()):
                if earlier.number <= ordered:
                    break
                if other.end <= start or end <= other.start:
                    continue
                may_clash = other.action != extent.action or other.action == "store"
                if may_clash and (address := extent.first_shared(other)):
                    yield earlier, other, address

    def _report_host(
        self, block: Block, extent: Extent, earlier: Operation, other: Extent, address: int
    ) -> None:
        device = self._device
        what = self._clash(block, extent, earlier.named(device.names), other, address)
        cause = Cause.REFILLED_TOO_EARLY if other.action == "load" else Cause.HOST_TOO_EARLY
        why = "The host has not waited for it"
        if callback := device.streams.calling_back:
            cause = Cause.CALLBACK_TOO_EARLY
            why = f"That is on {earlier.stream}, and this is a callback on {callback.stream}"
        elif extent.action not in VERBS:
            cause = Cause.RELEASED_TOO_EARLY
        device.find(cause, f"{device.subject} {what}. {why}.", earlier.line)

    def _report_streams(
        self,
        block: Block,
        later: Operation,
        extent: Extent,
        earlier: Operation,
        other: Extent,
        address: int,
    ) -> None:
        names, has_default = self._device.names, 0 in (later.stream.number, earlier.stream.number)
        cause = Cause.NON_BLOCKING_STREAM if has_default else Cause.STREAMS_SHARE_MEMORY
        first = f"{earlier.named(names)}, on {earlier.stream},"
        what = self._clash(block, extent, first, other, address)
        message = f"On {later.stream}, {later.named(names)} {what}. Nothing orders the two."
        add_once(self._device.findings, names.finding(cause, [later.line, earlier.line], message))

    def _clash(self, block: Block, extent: Extent, rival: str, other: Extent, address: int) -> str:
        return (
            f"{_DOES[extent.action]} byte {address - block.address:,} of {block.origin}, "
            f"which {rival} may still be {_DOING[other.action]}"
        )

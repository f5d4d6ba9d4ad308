"""Kernels' reads of unwritten device memory, which are faults only if the values matter.

An array is often padded so that its kernel needs no bounds check. What is computed from the padding
carries a mark from launch to launch, and the finding waits here until a marked value is used.
"""

import dataclasses
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from warplens.causes import Cause
from warplens.executor.interpreter.state import WRITTEN
from warplens.programs.allocations import Block
from warplens.programs.device import Device, add_once
from warplens.report import Finding


class UnwrittenReads:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._waiting: dict[int, dict[object, Finding]] = defaultdict(dict)  # by mark and lines
        # Of arrays with no data at all, which are no padding. Such a launch was only a warm-up
        # if the array is filled later, or if results come back clean.
        self._unexcused: dict[object, tuple[Finding, Block]] = {}

    def explained(self, finding: Finding, block: Block) -> Finding:
        """With where the memory came from, and what the host filled of it."""
        names, (end, line) = self._device.names, block.filled
        (access, *_), cause = finding.accesses, Cause.NOT_FILLED
        message = f"{finding.message} `{access.array}` is {block.origin}."
        words_on = self._device.lines.source.words_on
        if block.line and any(word.startswith("curandState") for word in words_on(block.line)):
            cause = Cause.NOT_SEEDED
        if 0 < end < block.size:
            message += f" {names.subject(line)} filled only the first {end:,}."
            if self._device.host_advice.counts_elements(block, end, line):
                cause = Cause.FILLED_IN_ELEMENTS
        lines = [*finding.lines, line or block.line]
        return names.finding(cause, lines, message, finding.accesses)

    def stored(self, mark: int, finding: Finding, block: Block) -> None:
        """A kernel stored what it computed from this block's unwritten bytes."""
        finding, written = self.explained(finding, block), block.allocation.written
        if finding.cause == Cause.FILLED_IN_ELEMENTS:
            add_once(self._device.findings, finding)
            return
        self._waiting[mark][finding.lines] = finding
        if written is not None and not (written == WRITTEN).any():
            self._unexcused.setdefault(finding.lines, (finding, block))

    def used(self, mark: int, line: int) -> None:
        """By a kernel: in an address, a branch or printf, or stored where the host can see it."""
        self._confirm(mark, f"{self._device.names.subject(line)} then uses the result.")

    def fetched(self, written: NDArray[np.uint8]) -> None:
        """Bytes in these states reach the host, or other memory that is not followed."""
        self._unexcused.clear()
        if self._waiting and written.max() > WRITTEN:
            for mark in np.unique(written[written > WRITTEN]).tolist():
                self._confirm(mark, f"The result is copied out{self._device.on_line()}.")

    def conclude(self) -> None:
        for finding, block in self._unexcused.values():
            if not block.filled[0]:
                add_once(self._device.findings, finding)

    def _confirm(self, mark: int, how: str) -> None:
        for finding in self._waiting.pop(mark, {}).values():
            told = dataclasses.replace(finding, message=f"{finding.message} {how}")
            add_once(self._device.findings, told)

"""A mock GPU whose memory is the host's, and whose kernels run on the executor."""

import ctypes
import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest

from warplens import course_folder, executor, gpu
from warplens.bench import contest
from warplens.cards import H100
from warplens.gpu import cuda_calls, driver, job, launcher, peers
from warplens.launch import bind
from warplens.measuring import recordings

CARD = driver.Device(replace(H100, name="Mock card", l2_bytes=1024), (13, 0), 1 << 30)


class MockCuda:
    """A launch takes `milliseconds.get(kernel's name, 40)`; cuBLAS and the copy take 20."""

    CUDARuntimeError = CUDADriverError = ZeroDivisionError
    memcpyDefault = 4

    def __init__(self):
        self.card, self.has_cublas = CARD, True
        self.memory, self.marks, self.built, self.log = {}, {}, {}, []
        self.clock, self.milliseconds, self.handles = 0, {}, itertools.count(1)
        self.idle = set()  # kernels that do nothing
        self.asked = set()

    def malloc(self, nbytes):
        block = np.full(nbytes, 0xAB, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address):
        del self.memory[address]

    def memcpy(self, target, source, nbytes, kind):
        ctypes.memmove(target, source, nbytes)

    def memcpyAsync(self, target, source, nbytes, kind, stream):
        assert len(self.memory[target]) == len(self.memory[source]) == nbytes
        self.spend("copy", 20)

    def memset(self, address, value, nbytes):
        self.memory[address][:nbytes] = value
        self.last_ran = set()

    def eventCreate(self):
        return next(self.handles)

    def eventRecord(self, event, stream):
        self.marks[event] = self.clock

    def eventElapsedTime(self, start, end):
        return self.marks[end] - self.marks[start]

    def eventQuery(self, event):
        """The card is behind the host: an event is never ready when first asked about."""
        is_new, self.asked = event not in self.asked, self.asked | {event}
        return driver.Status.NOT_READY if is_new else 0

    def eventSynchronize(self, event):
        pass

    eventDestroy = streamSynchronize = eventSynchronize

    def spend(self, name, milliseconds):
        self.log.append(name)
        self.clock += milliseconds

    def launcher(self, call, addresses):
        kernel = self.built[call.cubin, call.symbol]
        args = [
            np.frombuffer(given, p.type.dtype)[0]
            if isinstance(given, bytes)
            else self.memory[addresses[given]].view(p.type.dtype)
            for p, given in zip(kernel.parameters, call.arguments, strict=True)
        ]
        launch = bind(kernel, call.grid, call.block, args, call.shared_mem)

        def enqueue(stream):
            self.spend(kernel.name, self.milliseconds.get(kernel.name, 40))
            # Repeats would only cost time.
            if kernel.name not in self.idle and enqueue not in self.last_ran:
                self.last_ran.add(enqueue)
                executor.run(kernel, launch, 0, print)

        return enqueue

    def cublas(self):
        if not self.has_cublas:
            raise gpu.ToolError("This comparison needs cuBLAS.")
        return self, 0

    def sgemm(self, handle, _a, _b, n, m, k, one, B, ldb, A, lda, zero, C, ldc):
        A, B, C = (
            self.memory[at].view("f").reshape(-1, row) for at, row in ((A, lda), (B, ldb), (C, ldc))
        )
        C[:] = A @ B
        self.spend("cuBLAS", 20)

    def getVersion(self, handle):
        return 130102

    def call(self, function, *args):
        """As the worker does, with everything going through pickle."""
        return pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(args)))))

    def make_turing(self):
        self.card = replace(
            CARD, card=replace(CARD.card, capability=(7, 5), shared_per_block=65536)
        )


@pytest.fixture
def nothing_recorded(monkeypatch, tmp_path):
    monkeypatch.setattr(recordings, "SHIPPED", tmp_path / "nothing")
    monkeypatch.delenv(course_folder.RECORDINGS_VARIABLE, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cuda(monkeypatch, nothing_recorded):
    mock, compile_for = MockCuda(), job.compile_for_card

    def remember(kernel, *beside):
        built = compile_for(kernel, *beside)
        mock.built[built.cubin, built.symbol] = kernel
        return built

    monkeypatch.setattr(driver, "find_gpu", lambda: (mock.card, ""))
    monkeypatch.delenv("WARPLENS_BACKEND", raising=False)
    monkeypatch.setattr(job, "compile_for_card", remember)
    monkeypatch.setattr(cuda_calls, "runtime", lambda: mock)
    monkeypatch.setattr(cuda_calls, "driver", lambda: mock)
    monkeypatch.setattr(cuda_calls, "launcher", mock.launcher)
    monkeypatch.setattr(peers, "_cublas", mock.cublas)
    monkeypatch.setattr(launcher, "_worker", mock)
    monkeypatch.setattr(contest, "FLUSH_BYTES", 4096)
    monkeypatch.setattr(contest, "REST_SECONDS", 0)
    return mock

"""Makes torch's CUDA calls act on the stand-in driver, whose copies finish late."""

import contextlib
import ctypes
import threading
import weakref
from types import SimpleNamespace

import torch
from torch.overrides import handle_torch_function, has_torch_function

from ringloader import _core
from ringloader._runtime.delivery import coded, moving, pinning


class Stream:
    def __init__(self, device=None):
        self.copies = 0
        """How many copies its work comes after."""

    def record_event(self):
        return self.copies

    def wait_event(self, event):
        self.copies = max(self.copies, event)


class FakeGpu:
    def __init__(self, library, monkeypatch):
        self.driver = driver = ctypes.CDLL(str(library))
        driver.stand_in_copy.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, ctypes.c_size_t]
        driver.stand_in_is_pinned.argtypes = [ctypes.c_void_p]
        driver.stand_in_is_pinned.restype = ctypes.c_bool
        driver.stand_in_faults.restype = ctypes.c_char_p
        driver.stand_in_reset()
        self.is_capturing = False
        self.copied_to_pin = []
        """The size and thread of each copy that torch's own pinning has made."""
        self.sent = []
        self.trainers_stream = Stream()
        self._local = threading.local()
        self._torchs_own = weakref.WeakSet()
        self._patch(library, monkeypatch)

    def _patch(self, library, monkeypatch):
        real_to = torch.Tensor.to

        def pin_memory(tensor):
            if has_torch_function((tensor,)):
                return handle_torch_function(pin_memory, (tensor,), tensor)
            return tensor if tensor.is_pinned() else self._pinned_copy(tensor)

        def to(tensor, *arguments, **options):
            if arguments[:1] not in [("cuda",), (torch.device("cuda", 0),)]:
                return real_to(tensor, *arguments, **options)
            return tensor if hasattr(tensor, "sent") else self._send(tensor)

        def look_up(table, codes, device, real=coded.ValueTable.look_up):
            assert codes.sent.stream is self._current()  # So it runs after the copy.
            self.catch_up()
            images = real(table, codes, torch.device("cpu"))
            images.sent = codes.sent
            return images

        class Graph:
            def capture_begin(graph):
                self.driver.stand_in_capture(True)

            def capture_end(graph):
                self.driver.stand_in_capture(False)

        for owner, members in {
            torch.accelerator: {
                "is_available": lambda: True,
                "current_accelerator": lambda: torch.device("cuda"),
                "current_device_index": lambda: 0,
                "set_device_index": lambda index: None,
                "device_count": lambda: 1,
            },
            torch.cuda: {
                "init": lambda: None,
                "is_initialized": lambda: True,
                "current_device": lambda: 0,
                "is_current_stream_capturing": lambda: (
                    self.is_capturing and self._current() is self.trainers_stream
                ),
                "Stream": Stream,
                "CUDAGraph": Graph,
                "stream": self._on,
                "device": contextlib.nullcontext,
                "current_stream": lambda device=None: self._current(),
            },
            torch.Tensor: {
                "is_pinned": lambda tensor: self._is_pinned(tensor),
                "pin_memory": pin_memory,
                "to": to,
                "record_stream": lambda tensor, stream: tensor.sent.users.append(stream),
            },
            coded.ValueTable: {"look_up": look_up},
            pinning: {"DRIVER": str(library)},
        }.items():
            for name, value in members.items():
                monkeypatch.setattr(owner, name, value)
        # The real one is asked at each fork and seeding.
        monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: None)
        self._forget()

    def _forget(self):
        pinning._try_out.cache_clear()
        pinning.watch_captures.cache_clear()
        moving._side_stream.cache_clear()

    def close(self):
        faults = self.driver.stand_in_faults().decode()
        self.driver.stand_in_reset()
        _core.Ring.settle()
        self._forget()
        assert faults == ""

    def _current(self):
        return getattr(self._local, "stream", self.trainers_stream)

    @contextlib.contextmanager
    def _on(self, stream):
        self._local.stream = stream
        yield
        del self._local.stream

    def _is_pinned(self, tensor):
        storage = tensor.untyped_storage()
        return storage in self._torchs_own or self.driver.stand_in_is_pinned(storage.data_ptr())

    def _pinned_copy(self, tensor):
        self.copied_to_pin.append((tensor.nbytes, threading.current_thread()))
        copy = tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
        self._torchs_own.add(copy.untyped_storage())
        return copy

    def _send(self, tensor):
        target, stream = torch.zeros_like(tensor), self._current()
        if tensor.is_contiguous():
            self.driver.stand_in_copy(0, target.data_ptr(), tensor.data_ptr(), tensor.nbytes)
        else:
            target.copy_(tensor)
        self.sent.append(target)
        stream.copies = len(self.sent)
        target.sent = SimpleNamespace(
            number=len(self.sent), stream=stream, users=[stream], from_pinned=tensor.is_pinned()
        )
        return target

    def capture(self, is_capturing):
        self.is_capturing = is_capturing
        self.driver.stand_in_capture(is_capturing)

    def catch_up(self):
        self.driver.stand_in_finish_copies()

    def calls(self, name):
        return self.driver.stand_in_calls(name.encode())

    def is_safe_to_use(self, tensor):
        stream = self.trainers_stream
        return stream.copies >= tensor.sent.number and stream in tensor.sent.users

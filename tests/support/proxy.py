"""A slow or silent link to a server on loopback."""

import contextlib
import socket
import threading
import time

_PACKET_BYTES = 8192


class Link:
    """Carries one connection at `rate` bytes a second each way, or nothing while it `is_silent`."""

    def __init__(self, server_address, rate):
        host, port = server_address.rsplit(":", 1)
        self.rate, self.is_silent = rate, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[(host, int(port))], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for each in self._sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, server):
        with contextlib.suppress(OSError):
            ends = self._listener.accept()[0], socket.create_connection(server)
            self._sockets += ends
            threading.Thread(target=self._carry, args=ends, daemon=True).start()
            self._carry(*ends[::-1])

    def _carry(self, source, destination):
        with contextlib.suppress(OSError):
            while packet := source.recv(_PACKET_BYTES):
                time.sleep(len(packet) / self.rate)
                if not self.is_silent:
                    destination.sendall(packet)
            if not self.is_silent:
                destination.shutdown(socket.SHUT_WR)

"""Sockets under Landlock: commands reach the sandbox's own servers and the worker's tunnels, and nothing else.

Landlock's TCP rules know ports but not addresses, so it denies every `bind` and `connect`. The supervisor makes those
calls itself, on a copy of the socket and of the address. It binds each TCP socket to the loopback device first, which
an ordinary user cannot undo. So even a server on 0.0.0.0 cannot be reached from the network.
"""

import _socket as sockets  # `socket` takes ten times as long to import
import errno
import os
import select
import struct

from . import kernel
from .notifications import PausedCall, failure

Socket = sockets.socket

_MAPPED = bytes(10) + b"\xff\xff"
"""Addresses are compared in IPv6's form."""
_ANY4, _ANY6, _LOCAL4, _LOCAL6 = _MAPPED + bytes(4), bytes(16), _MAPPED + b"\x7f\0\0\1", bytes(15) + b"\1"
_SOCK_DIAG, _BY_FAMILY, _DUMP, _DONE, _LISTENING = 4, 20, 0x301, 3, 1 << 10
_LONGEST_ADDRESS = 128


def listeners(port: int) -> dict[int, bytes]:
    """Return the inode and the address of each TCP socket of the machine that listens on a port."""
    found = {}
    link = Socket(sockets.AF_NETLINK, sockets.SOCK_RAW, _SOCK_DIAG)
    try:
        for family in (sockets.AF_INET, sockets.AF_INET6):
            query = struct.pack("BBxxI", family, sockets.IPPROTO_TCP, _LISTENING) + struct.pack("!H46x", port)
            link.send(struct.pack("IHH8x", 16 + len(query), _BY_FAMILY, _DUMP) + query)
            for reply in _replies(link):
                address = _MAPPED + reply[8:12] if family == sockets.AF_INET else reply[8:24]
                found[struct.unpack_from("I", reply, 68)[0]] = address
    finally:
        link.close()
    return found


def _replies(link: Socket) -> list[bytes]:
    replies: list[bytes] = []
    data = b""
    while True:
        size, kind = struct.unpack_from("IH", data := data or link.recv(1 << 16))
        if kind != _BY_FAMILY:
            if code := -struct.unpack_from("i", data, 16)[0] or (kind != _DONE and errno.EIO):
                raise failure(code)
            return replies
        replies.append(data[16:size])
        data = data[size:]


def _bind_to_loopback(link: Socket) -> None:
    if link.getsockopt(sockets.SOL_SOCKET, sockets.SO_BINDTODEVICE, 16).rstrip(b"\0") != b"lo":
        link.setsockopt(sockets.SOL_SOCKET, sockets.SO_BINDTODEVICE, b"lo")


def _destination(family: int, address: bytes) -> tuple[bytes, int]:
    if len(address) < (16 if family == sockets.AF_INET else 24):
        raise failure(errno.EINVAL)
    if struct.unpack_from("H", address)[0] != family:
        raise failure(errno.EAFNOSUPPORT)
    host = _MAPPED + address[4:8] if family == sockets.AF_INET else address[8:24]
    host = {_ANY4: _LOCAL4, _ANY6: _LOCAL6}.get(host, host)
    if host != _LOCAL6 and not host.startswith(_LOCAL4[:13]):
        raise failure(errno.ENETUNREACH)
    return host, int.from_bytes(address[2:4], "big")


def _connect(link: Socket, host: bytes, port: int) -> None:
    rest = host[12:] + bytes(8) if link.family == sockets.AF_INET else bytes(4) + host + bytes(4)
    address = struct.pack("H", link.family) + struct.pack("!H", port) + rest
    kernel.call("connect", link.fileno(), address, len(address))


def _start_connecting(link: Socket, host: bytes, port: int) -> bool:
    """Return whether the connection is already complete."""
    try:
        _connect(link, host, port)
    except OSError as error:
        if error.errno != errno.EINPROGRESS:
            raise
        return False
    return True


def send_descriptors(channel: Socket, message: bytes, descriptors: list[int]) -> None:
    rights = [(sockets.SOL_SOCKET, sockets.SCM_RIGHTS, kernel.words(*descriptors, size=4))]
    channel.sendmsg([message], rights if descriptors else [], sockets.MSG_DONTWAIT)


class Loopback:
    def __init__(self, writable: list[str], kernel_guards_paths: bool) -> None:
        self._writable = tuple(os.fsencode(folder.rstrip("/") + "/") for folder in writable)
        self.kernel_guards_paths = kernel_guards_paths
        self._ours: dict[int, set[int]] = {}
        """By port, the inodes of the sandbox's listeners. A descriptor would keep them open."""
        self._tunnels: dict[int, tuple[Socket, Socket | None]] = {}

    # Requests from the worker

    def open_tunnel(self, port: int) -> tuple[int, int]:
        """Return the port, and a channel that gets each connection to it.

        Nothing listens on that port, because the proxy adds credentials, and any user of the machine could connect.
        """
        reserved = None
        if not port:
            (reserved := Socket()).bind(("127.0.0.1", 0))
            port = reserved.getsockname()[1]
        ours, theirs = sockets.socketpair(sockets.AF_UNIX, sockets.SOCK_SEQPACKET)
        self._tunnels[port] = ours, reserved
        return port, theirs.detach()

    def reach_server(self, port: int) -> int:
        family, host = (sockets.AF_INET, _LOCAL4) if self._serves(_LOCAL4, port) else (sockets.AF_INET6, _LOCAL6)
        if not self._serves(host, port):
            raise failure(errno.ECONNREFUSED)
        link = Socket(family, sockets.SOCK_STREAM | sockets.SOCK_NONBLOCK)
        try:
            _start_connecting(link, host, port)
            return link.detach()
        finally:
            link.close()

    # System calls from commands

    def bind(self, call: PausedCall, link: Socket) -> None:
        if link.family in (sockets.AF_UNIX, sockets.AF_NETLINK):  # Landlock checks a path, and denies this for TCP
            return call.leave_to_landlock()
        address = _address(call)
        _bind_to_loopback(link)
        kernel.call("bind", link.fileno(), address, len(address))
        return call.answer()

    def listen(self, call: PausedCall, link: Socket) -> None:
        """Landlock does not check this call, which gives an unbound socket a port on every address."""
        call.check()
        if link.family != sockets.AF_UNIX:
            _bind_to_loopback(link)
            if port := link.getsockname()[1]:
                self._require_free_port(port)
        elif not (self.kernel_guards_paths or ((name := link.getsockname()) and isinstance(name, str))):
            raise failure(errno.EACCES)  # it has an abstract name, or could still get one
        kernel.call("listen", link.fileno(), call.arguments[1] & 0xFFFFFFFF)
        if link.family != sockets.AF_UNIX:
            port = link.getsockname()[1]
            self._ours[port] = {os.fstat(link.fileno()).st_ino, *(self._ours.get(port, set()) & listeners(port).keys())}
        call.answer()

    def _require_free_port(self, port: int) -> None:
        """With SO_REUSEPORT, a command could share a port with another of the user's servers, and take its clients."""
        if listeners(port).keys() - self._ours.get(port, ()) or port in self._tunnels:
            raise failure(errno.EADDRINUSE)

    def connect(self, call: PausedCall, link: Socket) -> None:
        if link.family == sockets.AF_UNIX:
            return self._connect_to_path(call, link)
        host, port = _destination(link.family, _address(call))
        _bind_to_loopback(link)
        if _is_connected(link):
            raise failure(errno.EISCONN)
        if port in self._tunnels and host == _LOCAL4:
            _connect_to_worker(link, self._tunnels[port][0])
        elif self._serves(host, port):
            _connect(link, host, port)
        else:
            raise failure(errno.ECONNREFUSED)
        return call.answer()

    def _serves(self, host: bytes, port: int) -> bool:
        """True if a listener could take this connection, and every one that could is the sandbox's."""
        matching = (host, _ANY6, _ANY4) if host.startswith(_MAPPED) else (host, _ANY6)
        found = {inode for inode, address in listeners(port).items() if address in matching} if port else None
        return bool(found and found <= self._ours.get(port, set()))

    def _connect_to_path(self, call: PausedCall, link: Socket) -> None:
        if self.kernel_guards_paths:
            return call.leave_to_landlock()
        if not (path := _address(call)[2:].partition(b"\0")[0]):
            raise failure(errno.EACCES)  # an abstract name
        file = os.open(os.path.join(b"/proc/%d/cwd" % call.thread, path), os.O_PATH)
        try:
            if not os.readlink(handle := b"/proc/self/fd/%d" % file).startswith(self._writable):
                raise failure(errno.EACCES)
            address = struct.pack("H", sockets.AF_UNIX) + handle
            kernel.call("connect", link.fileno(), address, len(address))
        finally:
            os.close(file)
        return call.answer()


def _address(call: PausedCall) -> bytes:
    if not 0 < (size := call.arguments[2] & 0xFFFFFFFF) <= _LONGEST_ADDRESS:
        raise failure(errno.EINVAL)
    address = call.read(call.arguments[1], size)
    call.check()
    return address


def _is_connected(link: Socket) -> bool:
    try:
        return bool(link.getpeername())
    except OSError:
        return False


def _connect_to_worker(link: Socket, channel: Socket) -> None:
    """Connect through a listener that exists only for this connection, and send the worker the other end."""
    listener = Socket(sockets.AF_INET, sockets.SOCK_STREAM | sockets.SOCK_NONBLOCK)
    try:
        listener.bind(("127.0.0.1", 0))
        listener.listen(8)
        complete = _start_connecting(link, _LOCAL4, listener.getsockname()[1])
        (poller := select.poll()).register(listener.fileno(), select.POLLIN)
        if not poller.poll(5000):
            raise failure(errno.ETIMEDOUT)
        other_end, (host, port) = listener._accept()  # type: ignore[attr-defined]
        try:
            own_host, own_port = link.getsockname()[:2]
            if (host, port) != (own_host.rpartition(":")[2], own_port):
                raise failure(errno.ECONNREFUSED)
            send_descriptors(channel, b"!", [other_end])
        finally:
            os.close(other_end)
    finally:
        listener.close()
    if not complete:
        raise failure(errno.EINPROGRESS)

"""Holds sockets in any network namespace for sockets.ts, since Node.js has neither setns nor raw sockets.

Orders come on standard input and events leave on standard output, one JSON object a line.
"""
import ctypes
import functools
import json
import os
import selectors
import socket
import struct
import threading

CLONE_NEWNET, ETH_P_ALL, SOL_PACKET, PACKET_AUXDATA, VLAN_VALID = 0x40000000, 3, 263, 8, 0x10
libc = ctypes.CDLL(None, use_errno=True)
selector = selectors.DefaultSelector()
sockets = {}


def emit(key, event, **fields):
    print(json.dumps({"id": key, "event": event, **fields}))


def watch(key, sock, handler, events=selectors.EVENT_READ):
    sock.setblocking(False)
    sockets.setdefault(key, []).append(sock)
    selector.register(sock, events, (key, handler))


def close(key):
    for sock in sockets.pop(key, []):
        selector.unregister(sock)
        sock.close()


def on_data(key, sock):
    data = sock.recv(65536)
    if not data and sock.type == socket.SOCK_STREAM:
        raise ConnectionError("closed by the peer")
    emit(key, "data", data=data.hex())


def on_connected(key, sock):
    sock.getpeername()  # Raises if the connection failed.
    selector.modify(sock, selectors.EVENT_READ, (key, on_data))
    emit(key, "connected")


def on_frame(key, sock):
    frame, [(_, _, extra)], _, address = sock.recvmsg(65536, 64)
    status, tci = struct.unpack_from("I12xH", extra)
    if status & VLAN_VALID:  # The kernel has taken the tag off.
        frame = frame[:12] + struct.pack("!HH", 0x8100, tci) + frame[12:]
    if address[2] != socket.PACKET_OUTGOING:
        emit(key, "data", data=frame.hex())


def echo_datagram(seconds, key, sock):
    data, extra, _, peer = sock.recvmsg(65536, 64)
    if data.startswith(b"!"):
        emit(key, "data", data=data.hex())
    if seconds:
        threading.Timer(seconds, answer, (sock, data, extra, peer)).start()
    else:
        answer(sock, data, extra, peer)


def answer(sock, data, extra, peer):
    try:
        sock.sendmsg([data], extra, 0, peer)  # From the address that was asked.
    except OSError:
        try:
            sock.sendto(data, peer)  # That was a broadcast.
        except OSError:
            pass  # The sender counts it as lost.


def echo_stream(key, sock):
    try:
        data = sock.recv(65536)
        sock.send(data)
    except OSError:
        data = b""
    if not data:
        sockets[key].remove(sock)
        selector.unregister(sock)
        sock.close()


def accept(key, sock):
    watch(key, sock.accept()[0], echo_stream)


def open_socket(key, namespace, kind, address="", port=0, sourceAddress="", sourcePort=0, device="", seconds=0):
    with open(f"/run/netns/{namespace}" if namespace else "/proc/1/ns/net") as target:
        if libc.setns(target.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
    if kind == "frames":
        sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        sock.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        watch(key, sock, on_frame)
        sock.bind((device, ETH_P_ALL))
    elif kind == "echo":
        on_datagram = functools.partial(echo_datagram, seconds)
        for style, handler in ((socket.SOCK_DGRAM, on_datagram), (socket.SOCK_STREAM, accept)):
            sock = socket.socket(socket.AF_INET6, style)
            watch(key, sock, handler)
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
            sock.bind(("::", port))
        sock.listen(128)
    else:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        sock = socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
        watch(key, sock, *([on_data] if kind == "udp" else [on_connected, selectors.EVENT_WRITE]))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(sourcePort))
        sock.bind((sourceAddress, sourcePort))
        try:
            sock.connect((address, port))
        except BlockingIOError:
            pass
    emit(key, "open")


def obey(key, order):
    if "open" in order:
        open_socket(key, **order["open"])
    elif "send" in order and key in sockets:
        sockets[key][0].send(bytes.fromhex(order["send"]))
    elif "push" in order:
        for sock in sockets[key][2:]:  # After an echo server's own two come its connections.
            sock.send(bytes.fromhex(order["push"]))
    elif "close" in order:
        close(key)
        emit(key, "closed")


def guarded(action, key, argument):
    try:
        action(key, argument)
    except BlockingIOError:
        pass
    except OSError as error:
        emit(key, "error", message=str(error))
        if action is on_connected or action is on_data and argument.type == socket.SOCK_STREAM:
            close(key)


def main():
    selector.register(0, selectors.EVENT_READ)
    unread = b""
    while True:
        for entry, _ in selector.select():
            if entry.data is None:
                chunk = os.read(0, 65536)
                if not chunk:
                    return
                *lines, unread = (unread + chunk).split(b"\n")
                for order in map(json.loads, lines):
                    guarded(obey, order["id"], order)
            elif entry.fileobj.fileno() >= 0:
                guarded(entry.data[1], entry.data[0], entry.fileobj)
        print(end="", flush=True)


main()

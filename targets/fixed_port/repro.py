"""Correct alone, but only one copy at a time can listen on the port."""

import socket

ADDRESS = ("127.0.0.1", 23917)


def ping(server: socket.socket) -> None:
    with socket.create_connection(ADDRESS) as client, server.accept()[0] as peer:
        for _ in range(500):
            client.sendall(b"?")
            peer.sendall(peer.recv(1))
            assert client.recv(1) == b"?"


with socket.create_server(ADDRESS) as listener:
    ping(listener)

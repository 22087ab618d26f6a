"""Reaching the web page from another page, and through a tunnel."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from tests.support.browser import serving


@contextmanager
def listening(handler):
    """Yields its port."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_a_link_on_another_local_page_leads_in(dsn, browser):
    class Notes(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f'HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<a href="{address}">Go</a>'.encode())

    with serving(dsn) as address, listening(Notes) as port:
        page = browser.new_page()
        page.goto(f"http://localhost:{port}")
        with page.expect_navigation() as arrival:
            page.click("a")
        assert (arrival.value.status, page.title()) == (200, "Everwas")


def test_a_tunnel_on_another_port_leads_in_with_the_key(dsn, browser):
    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", printed.port)) as far, suppress(ConnectionError):
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with serving(dsn) as address, listening(Tunnel) as port:
        printed, page = urlsplit(address), browser.new_page()
        assert page.goto(f"http://localhost:{port}/types").status == 403
        assert page.goto(f"http://localhost:{port}/types?{printed.query}").status == 200
        assert page.url == f"http://localhost:{port}/types"

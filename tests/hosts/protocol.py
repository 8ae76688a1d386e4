"""What every host must do, whatever its language."""

import signal

from harness import PATIENCE_SECONDS, answer_on, receive_until, until


class ProtocolTests:
    """Mixed into a `HostTest` that supplies these one-file functions, all under `entry_point`.

    greeting  answers `hello`
    echo      answers the method, the path and the body, with a space between them; None if it can't see them
    gated     prints `waiting`, waits for the file `gate`, and answers `done`
    failing   throws `boom` on its second line
    large     answers 8 MiB of `x`
    """

    entry_point = ""
    entry_point_in_main = ""
    echo = None

    def test_a_generic_host_is_healthy_and_serves_nothing(self):
        host = self.start()
        self.assertEqual(host.call("/healthz").status, 200)
        self.assertEqual(host.call().status, 500)

    def test_version_1_loads_the_file_named_user(self):
        host = self.start()
        (host.volume / "user").write_text(self.greeting)
        self.assertLess(host.call("/specialize", "POST").status, 300)
        self.assertEqual(host.call().text, "hello")

    def test_a_second_load_is_refused(self):
        host = self.serve(self.greeting, self.entry_point)
        self.assertEqual(host.load(self.failing, self.entry_point).status, 400)
        self.assertEqual(host.call("/specialize", "POST").status, 400)
        self.assertEqual(host.call().text, "hello")

    def test_a_bad_load_request_leaves_the_host_generic(self):
        host = self.start()
        for body in ("", "{", "[]", "{}", "null", '{"filepath": 1}'):
            self.assertEqual(host.call("/v2/specialize", "POST", body).status, 400, body)
        missing = host.call("/specialize", "POST")
        self.assertEqual(missing.status, 500)
        self.assertIn("user does not exist", missing.text)
        self.assertLess(host.load(self.greeting, self.entry_point).status, 300)

    def test_every_method_and_path_reaches_the_function_without_an_access_log(self):
        host = self.serve(self.greeting, self.entry_point)
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"):
            for path in ("/", "/healthz", "/static/a.css", "/a//b/", "//a", "/a%2Fb%0A?c=d"):
                self.assertEqual(host.call(path, method).text, "hello", (method, path))
        self.assertEqual(host.log, "")

    def test_many_connections_stay_open_and_are_reused(self):
        host = self.serve(self.greeting, self.entry_point)
        connections = [host.connect() for _ in range(200)]
        sockets = [connection.sock for connection in connections]
        for _ in range(2):
            for connection in connections:
                connection.request("POST", "/", "never read")
            self.assertEqual({answer_on(connection).text for connection in connections}, {"hello"})
        self.assertEqual([connection.sock for connection in connections], sockets)

    def test_half_a_request_holds_up_nobody(self):
        host = self.serve(self.greeting, self.entry_point)
        slow = host.connect().sock
        slow.sendall(b"GET / HTTP/1.1\r\nHo")
        self.assertEqual(host.call().text, "hello")
        slow.sendall(b"st: x\r\n\r\n")
        self.assertIn(b" 200 ", receive_until(slow, b"hello"))

    def test_head_has_the_length_and_no_body(self):
        raw = self.serve(self.greeting, self.entry_point).connect().sock
        raw.sendall(b"HEAD / HTTP/1.1\r\nHost: x\r\n\r\nGET / HTTP/1.1\r\nHost: x\r\n\r\n")
        self.assertIn(b"content-length: 5\r\n", receive_until(raw, b"\r\n\r\n").lower())
        self.assertTrue(receive_until(raw, b"hello").startswith(b"HTTP/1.1 200"))

    def test_a_chunked_body_is_asked_for_and_read_to_its_end(self):
        raw = self.serve(self.echo or self.greeting, self.entry_point).connect().sock
        for _ in range(2):
            raw.sendall(
                b"PUT /a HTTP/1.1\r\nHost: x\r\nContent-Type: text/plain\r\n"
                b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
            )
            self.assertEqual(receive_until(raw, b"\r\n\r\n"), b"HTTP/1.1 100 Continue\r\n\r\n")
            raw.sendall(b"2;note=1\r\nab\r\nA\r\n0123456789\r\n0\r\nTrailer: 1\r\n\r\n")
            self.assertIn(b" 200 ", receive_until(raw, b"PUT /a ab0123456789" if self.echo else b"hello"))

    def test_a_connection_closes_when_the_client_asks(self):
        host = self.serve(self.greeting, self.entry_point)
        for request in (b"GET / HTTP/1.0\r\n\r\n", b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"):
            raw = host.connect().sock
            raw.sendall(request)
            receive_until(raw, b"hello")
            self.assertEqual(raw.recv(1), b"")

    def test_a_malformed_request_gets_400(self):
        host = self.serve(self.greeting, self.entry_point)
        for request in (b"nonsense\r\n\r\n", b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n"):
            raw = host.connect().sock
            raw.sendall(request)
            self.assertIn(b" 400 ", receive_until(raw, b"\r\n"))
        self.assertEqual(host.call().text, "hello")

    def test_a_large_response_survives_a_neighbour_that_hangs_up(self):
        host = self.serve(self.large, self.entry_point)
        host.begin().close()
        self.assertEqual(host.call().body.count(b"x"), 8 << 20)
        self.assertEqual(host.log, "")

    def test_an_exception_is_logged_and_gives_500(self):
        host = self.serve(self.failing, self.entry_point)
        for _ in range(2):
            answer = host.call()
            self.assertEqual(answer.status, 500)
            self.assertNotIn("boom", answer.text)
        host.wait_for_log("boom")
        self.assertRegex(host.log, r'deployarchive(\.cjs)?(:|", line )2')

    def test_the_author_gets_the_traceback_as_plain_text(self) -> None:
        answer = self.serve(self.failing, self.entry_point, TAPLINE_HOST_SHOW_ERRORS="1").call()
        self.assertEqual((answer.status, answer.headers.get_content_type()), (500, "text/plain"))
        self.assertIn("boom", answer.text)
        self.assertRegex(answer.text, r'deployarchive(\.cjs)?(:|", line )2')

    def test_the_authors_own_file_is_loaded_in_place_and_nothing_is_written_there(self):
        name = f"main{self.extension}"
        for target, entry_point in [(name, self.entry_point), ("", self.entry_point_in_main)]:
            project = self.new_folder({name: self.failing})
            host = self.start(TAPLINE_HOST_SHOW_ERRORS="1")
            self.assertLess(host.load_path(project / target, entry_point).status, 300)
            self.assertIn(str(project / name), host.call().text)
            self.assertEqual([file.name for file in project.iterdir()], [name])

    def test_sigterm_finishes_the_request_in_flight(self):
        host = self.serve(self.gated, self.entry_point)
        host.connect()
        busy = host.begin()
        host.wait_for_log("waiting")
        host.process.send_signal(signal.SIGTERM)
        self.wait_for_sigterm_to_be_seen(host)
        host.open_gate()
        self.assertEqual(answer_on(busy).text, "done")
        self.assertEqual(host.process.wait(PATIENCE_SECONDS), 0)

    def test_sigterm_waits_for_a_slow_reader(self):
        host = self.serve(self.large, self.entry_point)
        response = host.begin().getresponse()
        host.process.send_signal(signal.SIGTERM)
        until(lambda: not host.is_listening(), "the port to close")
        self.assertEqual(len(response.read()), 8 << 20)
        self.assertEqual(host.process.wait(PATIENCE_SECONDS), 0)

    def wait_for_sigterm_to_be_seen(self, host):
        until(lambda: not host.is_listening(), "the port to close")

    def test_idle_connections_do_not_delay_the_exit(self):
        host = self.serve(self.greeting, self.entry_point)
        host.connect()
        self.assertEqual(host.call().text, "hello")
        host.process.send_signal(signal.SIGTERM)
        self.assertEqual(host.process.wait(PATIENCE_SECONDS), 0)

    def assert_body_limit(self, limit):
        host = self.serve(self.greeting, self.entry_point)
        for framing in (b"Content-Length: %d\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n%x\r\n"):
            raw = host.connect().sock
            raw.sendall(b"POST / HTTP/1.1\r\nHost: x\r\n" + framing % (limit + 1) + bytes(1 << 20))
            self.assertIn(b" 413 ", receive_until(raw, b"\r\n"))
        self.assertEqual(host.post(bytes(5 << 20), "application/octet-stream").text, "hello")

"""The Node.js host."""

import gzip
import http.client
import json
import os
import subprocess
import unittest
from pathlib import Path

from harness import EXAMPLE, HOSTS, LIBRARIES, HostTest, install, receive_until
from protocol import ProtocolTests

INSTALLER = ("node", HOSTS / "node/libraries.cjs", "express", "ws")
WAIT = """
async function wait() {
  console.log("waiting");
  while (!require("fs").existsSync("gate")) await new Promise((resolve) => setTimeout(resolve, 5));
}
"""


def answering(body):
    return f"async ({{ request, response }}) => ({{ status: 200, body: {body} }})"


def commonjs(body):
    return f"module.exports = {answering(body)};"


class Node(ProtocolTests, HostTest):
    command = ("node", HOSTS / "node/host.cjs")
    variables = (("TAPLINE_HOST_LIBRARIES", LIBRARIES),)
    extension = ".js"
    greeting = "setInterval(() => {}, 1000); module.exports = () => ({ status: 200, body: 'hello' });"
    echo = commonjs("`${request.method} ${request.path} ${request.body}`")
    gated = WAIT + commonjs("(await wait(), 'done')")
    failing = "module.exports = async () => {\n  throw new Error('boom'); };"
    large = commonjs("Buffer.alloc(8 << 20, 'x')")

    @classmethod
    def setUpClass(cls):
        cls.express, cls.ws = map(Path, install(*INSTALLER))

    def find_libraries(self, project):
        """Runs the installer with an empty cache and no network."""
        variables = {"TAPLINE_HOST_PROJECT": str(project), "TAPLINE_HOST_LIBRARIES": str(project / "cache")}
        variables |= {"npm_config_offline": "true", "npm_config_cache": str(project / "npm")}
        return subprocess.run(INSTALLER, env={**os.environ, **variables}, capture_output=True, text=True, check=False)

    def test_the_projects_own_libraries_come_first(self):
        project = self.new_folder({"node_modules/express": self.express, "node_modules/ws": self.ws})
        self.assertEqual(
            self.find_libraries(project).stdout.split(),
            [f"{project}/node_modules/{name}" for name in ("express", "ws")],
        )
        self.assertFalse((project / "cache").exists())

    def test_offline_with_only_another_major_version_one_line_says_what_to_install(self):
        project = self.new_folder({"node_modules/express/package.json": '{"version": "4.21.0"}'})
        installer = self.find_libraries(project)
        self.assertEqual(installer.returncode, 1)
        self.assertRegex(installer.stdout, r"\Aexpress is missing .*: npm install express@5 ws@8\n\Z")
        self.assertEqual(list(project.glob("cache/*/*")), [])

    def test_modules_are_found_as_from_the_authors_file(self):
        def module(name, word):
            return {f"{name}/index.js": f"module.exports = '{word}'", f"{name}/package.json": '{"main": "index.js"}'}

        files = (
            module("node_modules/@s/a", "far") | module("node_modules/@s/b", "b") | module("f/node_modules/@s/a", "a")
        )
        project = self.new_folder(files)
        host = self.start(TAPLINE_HOST_PROJECT=str(project), TAPLINE_HOST_ORIGINALS=str(project / "originals"))
        copy = host.volume / "deployarchive"
        (project / "originals").write_text(json.dumps([[str(copy), str(project / "f/f.js")]]))
        copy.write_text(f"import a from '@s/a'; import b from '@s/b'; export default {answering('a + b')};")
        self.assertEqual(host.load_path(copy).text, "")
        self.assertEqual(host.call().text, "ab")

    def test_a_packages_own_modules_may_be_a_link_and_may_have_another_express(self):
        built = self.new_folder({"node_modules/express/index.js": "module.exports = 'own'"})
        package = {"a.js": commonjs("require('express') + request.path"), "node_modules": built / "node_modules"}
        self.assertEqual(self.serve(package).call().text, "own/")

    def test_version_1_may_import_the_servers_libraries(self):
        host = self.start()
        (host.volume / "user").write_text(commonjs("[typeof require('express').Router, typeof require('ws').Server]"))
        host.call("/specialize", "POST")
        self.assertEqual(host.call().json, ["function", "function"])

    def test_an_attachment_may_have_any_name(self):
        answer = self.serve(commonjs("(response.attachment('é€.csv'), 'a,b')")).call()
        self.assertEqual((answer.status, answer.text), (200, "a,b"))
        self.assertIn("filename*=UTF-8''%C3%A9%E2%82%AC.csv", answer.headers["Content-Disposition"])

    def test_an_unchanged_answer_gives_304(self):
        host = self.serve(self.greeting)
        self.assertEqual(host.call(headers={"If-None-Match": host.call().headers["ETag"]}).status, 304)

    def test_a_path_that_exists_only_in_a_pod_is_explained(self):
        host = self.serve(commonjs("require('fs').readFileSync('/userfunc/deployarchive/absent.txt')"))
        self.assertEqual(host.call().status, 500)
        host.wait_for_log(f"is {host.volume} here. This names it in both places: process.env.USERFUNCVOL")

    def test_the_examples(self):
        self.assertEqual(self.serve((EXAMPLE / "hello.js").read_text()).call().text, "Hello from Node.js!\n")
        greet = self.serve((EXAMPLE / "greet.js").read_text())
        self.assertEqual(greet.call(headers={"X-Fission-Params-Name": "Zoë".encode()}).text, "Hello, Zoë!\n")

    def test_both_kinds_of_module_load_under_any_package_json(self):
        esm = f"import os from 'node:os'; await 0; export default {answering('typeof require')};"
        for source, expected in [(commonjs("typeof require /* export */"), "function"), (esm, "undefined")]:
            for above in (None, "module", "commonjs"):
                for package in (source, {"a.js": source}):
                    host = self.start()
                    if above:
                        (host.folder / "package.json").write_text(f'{{"type": "{above}"}}')
                    self.assertEqual(host.load(package).text, "", (package, above))
                    self.assertEqual(host.call().text, expected, (package, above))

    def test_entry_points(self):
        package = {
            "a.js": commonjs("1"),
            "index.js": commonjs("2"),
            "lib/b.cjs": f"module.exports = Object.fromEntries([['run', {answering('3')}]]);",
            "c.mjs": f"export const run = {answering('4')};",
        }
        for entry_point, expected in [("a", 1), ("", 2), ("lib/b.run", 3), ("c.run", 4)]:
            self.assertEqual(self.serve(package, entry_point).call().json, expected, entry_point)
        self.assertEqual(self.serve({**package, "package.json": '{"main": "./a.js"}'}).call().json, 1)
        self.assertEqual(self.serve(package["c.mjs"], "ignored.run").call().json, 4)

    def test_a_callback_sets_the_status_body_and_headers(self):
        host = self.serve("module.exports = (context, done) => { setTimeout(done, 1, 201, { a: 1 }, { 'X-A': 2 }); };")
        answer = host.call()
        self.assertEqual((answer.status, answer.json, answer.headers["X-A"]), (201, {"a": 1}, "2"))
        self.assertEqual(answer.headers["Content-Type"], "application/json; charset=utf-8")

    def test_every_way_of_failing_gives_500_and_spares_the_worker(self):
        for handler in (
            "async () => {}",
            "(context, done) => { throw 'text'; }",
            "(context, done) => { setTimeout(() => { throw new Error('later'); }); }",
            "(context, done) => { Promise.reject(new Error('unhandled')); }",
            "() => ({ status: 'high', body: 'x' })",
        ):
            host = self.serve(f"module.exports = {handler};")
            self.assertEqual([host.call().status, host.call().status], [500, 500], handler)

    def test_bodies_are_parsed_by_their_type(self):
        host = self.serve(commonjs("[request.body]"))
        self.assertEqual(host.post('{"a": 1}', "application/json; charset=utf-8").json, [{"a": 1}])
        self.assertEqual(
            host.post("a=1&a=2&b=+", "application/x-www-form-urlencoded").json, [{"a": ["1", "2"], "b": " "}]
        )
        self.assertEqual(host.post("é".encode("latin-1"), "text/csv; charset=iso-8859-1").json, ["é"])
        self.assertEqual(host.post(b"\1", "application/octet-stream").json, [{"type": "Buffer", "data": [1]}])
        self.assertEqual(host.call().json, [None])
        self.assertEqual(host.post("{", "application/json").status, 400)
        zipped = {"Content-Type": "text/plain", "Content-Encoding": "gzip"}
        self.assertEqual(host.call("/", "POST", gzip.compress(b"small"), zipped).json, ["small"])
        self.assertEqual(host.call("/", "POST", gzip.compress(bytes(2 << 20)), zipped).status, 413)
        # One uncompressed block of five bytes, and the empty last block.
        brotli = b"\x0b\x02\x80small\x03"
        self.assertEqual(host.call("/", "POST", brotli, {**zipped, "Content-Encoding": "br"}).json, ["small"])

    def test_other_bodies_are_left_to_the_handler(self):
        host = self.serve(commonjs("await require('stream/consumers').text(request)"))
        self.assertEqual(host.post("<a/>", "application/xml").text, "<a/>")

    def test_the_body_limit_is_1_mib_unless_set(self):
        for limit, variables in [(1 << 20, {}), (1536, {"BODY_PARSER_LIMIT": "1.5KB"})]:
            host = self.serve(commonjs("request.body.length"), **variables)
            self.assertEqual(host.post("x" * limit, "text/plain").json, limit)
            self.assertEqual(host.post("x" * (limit + 1), "text/plain").status, 413)

    def test_the_request_is_that_of_express_5(self):
        members = "path", "query", "hostname", "ip", "get('X-A')", "is('json')", "accepts('html', 'json')"
        host = self.serve(commonjs(f"[{', '.join(f'request.{member}' for member in members)}]"))
        headers = {"x-a": "1", "Content-Type": "application/json", "Accept": "text/*;q=0.5, application/json"}
        answer = host.call("/p?a=1&a=2&b[c]=3", "POST", "{}", headers)
        query = {"a": ["1", "2"], "b[c]": "3"}
        self.assertEqual(answer.json, ["/p", query, "127.0.0.1", "127.0.0.1", "1", "json", "json"])

    def test_a_handler_may_write_the_response_itself(self):
        host = self.serve(
            """module.exports = async ({ request, response }) => {
              if (request.path === "/old") return response.redirect(301, "/new place");
              response.status(202).cookie("a", "b c", { httpOnly: true }).clearCookie("d").json({ ok: true });
            };"""
        )
        moved, answer = host.call("/old"), host.call()
        self.assertEqual((moved.status, moved.headers["Location"]), (301, "/new%20place"))
        self.assertEqual((answer.status, answer.json), (202, {"ok": True}))
        cookies = ["a=b%20c; Path=/; HttpOnly", "d=; Path=/; Expires=Thu, 01 Jan 1970 00:00:00 GMT"]
        self.assertEqual(answer.headers.get_all("Set-Cookie"), cookies)
        self.assertEqual(host.log, "")

    def test_a_readable_streams(self):
        pieces = "async function* pieces() { yield 'first'; await wait(); yield 'second'; }"
        host = self.serve(WAIT + pieces + commonjs("require('stream').Readable.from(pieces())"))
        raw = host.begin().sock
        receive_until(raw, b"first\r\n")
        host.open_gate()
        self.assertEqual(receive_until(raw, b"\r\n\r\n"), b"6\r\nsecond\r\n0\r\n\r\n")

    def test_a_readable_that_fails_is_cut(self):
        pieces = "async function* pieces() { yield 'first'; throw new Error('boom'); }"
        host = self.serve(pieces + commonjs("require('stream').Readable.from(pieces())"))
        self.assertRaises((http.client.IncompleteRead, ConnectionError), host.call)
        host.wait_for_log("boom")

    def test_a_bad_websocket_frame_closes_only_its_socket(self):
        host = self.serve("module.exports = (ws) => { ws.onmessage = ({ data }) => ws.send(data); };")
        upgrade = b"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        upgrade += b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        mask = bytes(4)
        for frames, expected in [
            (b"\x81\x01a", b"\x88\x02" + (1002).to_bytes(2, "big")),
            (b"\x80\x80" + mask, b"\x88\x02" + (1002).to_bytes(2, "big")),
            (b"\x81\x81" + mask + b"\xff", b"\x88\x02" + (1007).to_bytes(2, "big")),
            (b"\x82\xff" + b"\x7f" * 8, b"\x88\x02" + (1009).to_bytes(2, "big")),
            (b"\x01\x81" + mask + b"a\x89\x80" + mask + b"\x80\x81" + mask + b"b", b"\x8a\x00\x81\x02ab"),
        ]:
            raw = host.connect().sock
            raw.sendall(upgrade + frames)
            self.assertIn(b" 101 ", receive_until(raw, b"\r\n\r\n"))
            self.assertEqual(receive_until(raw, expected), expected)
        self.assertEqual(host.call(headers={"Connection": "Upgrade", "Upgrade": "websocket"}).status, 400)

    def test_failed_loads_say_why(self):
        self.assert_load_fails("\nmodule.exports = (;", "", "SyntaxError", "deployarchive.cjs:2")
        self.assert_load_fails("\nexport default (;", "", "SyntaxError", "deployarchive.mjs:2")
        self.assert_load_fails({"a.js": "\nthrow new Error('early')"}, "a", "early", "a.js:2")
        self.assert_load_fails({"a.js": self.greeting}, "b", "no b.js")
        self.assert_load_fails({"a.js": self.greeting}, "a.absent", "'absent'")

    def test_the_name_of_a_missing_modules_package_is_not_guessed(self) -> None:
        for source, name in [("require('@a/b/deep')", "@a/b"), ("import x from 'utils'; export default x;", "utils")]:
            answer = self.start().load(source)
            self.assertIn(f"If '{name}' is a dependency", answer.text)
            self.assertNotIn("npm install", answer.text)


if __name__ == "__main__":
    unittest.main()

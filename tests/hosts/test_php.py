"""The PHP host."""

import unittest

from harness import EXAMPLE, HOSTS, PATIENCE_SECONDS, HostTest
from protocol import ProtocolTests

ENTRY_POINT = "index.php::handler"


def handler(expression, before="", preamble=""):
    return (
        f"<?php {preamble} function handler($context) {{ extract($context); {before}"
        f" $response->getBody()->write({expression}); }}"
    )


class Php(ProtocolTests, HostTest):
    extension = ".php"
    entry_point_in_main = "main.php::handler"
    # -n leaves out php.ini, and with it the optional extensions.
    command = ("php", "-n", HOSTS / "php/host.php")
    entry_point = ENTRY_POINT
    greeting = handler("'hello'")
    echo = handler('"{$request->getMethod()} {$request->getUri()->getPath()} {$request->getBody()->getContents()}"')
    gated = handler("'done'", "echo 'waiting'; while (!file_exists('gate')) usleep(5000);")
    failing = handler("''", "\nthrow new Exception('boom');")
    large = handler("str_repeat('x', 8 << 20)")

    def wait_for_sigterm_to_be_seen(self, host):
        """PHP sees it only after the request, so there is nothing to wait for."""

    def test_the_example(self):
        host = self.serve((EXAMPLE / "hello.php").read_text(), "hello.php::handler")
        self.assertEqual(host.call().text, "Hello from PHP!\n")

    def test_one_process_serves_every_request(self):
        host = self.serve({"index.php": handler("getmypid() . ' ' . ++$n", "static $n = 0;")}, ENTRY_POINT)
        self.assertEqual([host.call().text for _ in range(3)], [f"{host.process.pid} {n}" for n in (1, 2, 3)])

    def test_a_script_is_run_for_each_request_and_its_warnings_are_logged(self):
        script = "<b><?php echo $absent, count(get_defined_vars()); ?></b>"
        for package, entry_point in [({"web/page.php": script}, "web/page.php"), (script, "")]:
            host = self.serve(package, entry_point)
            self.assertEqual(host.log, "")
            self.assertEqual([host.call().text, host.call().text], ["<b>0</b>"] * 2)
            self.assertEqual(host.log.count("Undefined variable $absent"), 2)

    def test_a_script_has_the_logger(self):
        host = self.serve("<?php $logger->warning('careful'); echo 'ok';", "")
        self.assertEqual(host.call().text, "ok")
        self.assertIn("WARNING: careful", host.log)

    def test_the_request_is_psr_7(self):
        members = """json_encode([
            (string) $request->getUri(), $request->getQueryParams(), $request->getCookieParams(),
            $request->getHeaderLine('X-FISSION-PARAMS-ID'), $request->getHeaders()['X-Fission-Params-Id'],
            $request->getParsedBody(), $request->getBody()->getSize(), $request->getBody()->read(2),
            $request->withAddedHeader('cookie', 'x')->getHeader('Cookie'), $request->getHeader('Cookie'),
            $request->withAttribute('k', 1)->getAttribute('k'), $request->getAttribute('k', 'unset'),
        ])"""
        host = self.serve(handler(members), ENTRY_POINT)
        headers = {
            "Host": "example.test:81",
            "Cookie": "c=d%20e",
            "x-fission-params-id": "7",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        self.assertEqual(
            host.call("/p?a[]=1", "POST", "f=g", headers).json,
            [
                *("http://example.test:81/p?a[]=1", {"a": ["1"]}, {"c": "d e"}),
                *("7", ["7"], {"f": "g"}, 3, "f=", ["c=d%20e", "x"], ["c=d%20e"], 1, "unset"),
            ],
        )

    def test_a_multipart_form_is_parsed(self):
        members = "json_encode([$request->getParsedBody(), $file->getClientFilename(), (string) $file->getStream()])"
        host = self.serve(handler(members, "$file = $request->getUploadedFiles()['up'];"), ENTRY_POINT)
        body = (
            '--B\r\nContent-Disposition: form-data; name="tags[]"\r\n\r\na\r\n'
            '--B\r\nContent-Disposition: form-data; name="up"; filename="n.txt"\r\n\r\nx\r\n\r\ny\r\n--B--\r\n'
        )
        self.assertEqual(
            host.post(body, "multipart/form-data; boundary=B").json, [{"tags": ["a"]}, "n.txt", "x\r\n\r\ny"]
        )

    def test_as_in_fission_a_handler_cannot_change_the_status(self):
        source = handler("''", "$copy = $response->withStatus(404); $copy->getBody()->write('shared'); return $copy;")
        answer = self.serve(source, ENTRY_POINT).call()
        self.assertEqual((answer.status, answer.text), (200, "shared"))

    def test_the_logger_writes_to_the_log(self):
        calls = r"$logger->debug('a', ['n' => 1]); $logger->addError('b'); $logger->log(Psr\Log\LogLevel::INFO, 'c');"
        host = self.serve(handler("''", calls), ENTRY_POINT)
        host.call()
        self.assertEqual(host.log, 'Function.DEBUG: a {"n":1}\nFunction.ERROR: b\nFunction.INFO: c\n')

    def test_psr_type_hints_work_with_or_without_a_vendor_folder(self):
        typed = r"""
            use Psr\Http\Message\{ResponseInterface, ServerRequestInterface, StreamInterface};
            use Psr\Log\LoggerInterface;
            function typed(ServerRequestInterface $a, ResponseInterface $b, StreamInterface $c, LoggerInterface $d)
            { return json_encode(method_exists(StreamInterface::class, 'seek')); }"""
        old = r"<?php namespace Psr\Http\Message; interface StreamInterface { function seek($offset, $whence = 0); }"
        new = old.replace("($offset, $whence = 0)", "(int $offset, int $whence = 0): void")
        autoload = r"spl_autoload_register(fn ($c) => str_ends_with($c, '\StreamInterface') && require 'vendor/s.php');"
        for preamble, vendored in [("", ""), ("require 'vendor/s.php';", old), (autoload, old), (autoload, new)]:
            source = handler("typed($request, $response, $request->getBody(), $logger)", preamble=typed + preamble)
            host = self.serve({"index.php": source, "vendor/s.php": vendored}, ENTRY_POINT)
            self.assertEqual(host.call().json, bool(vendored), host.log)

    def test_exit_answers_with_the_output_so_far_and_ends_the_worker(self):
        scripts = [("<?php die('bye');", ""), (handler("''", "$response->getBody()->write('bye'); exit;"), ENTRY_POINT)]
        for source, entry_point in scripts:
            host = self.serve(source, entry_point)
            answer = host.call()
            self.assertEqual((answer.status, answer.text, answer.headers["Connection"]), (200, "bye", "close"))
            self.assertFalse(host.is_listening())
            host.process.wait(PATIENCE_SECONDS)

    def test_a_fatal_error_gives_500_and_ends_the_worker(self):
        host = self.serve(handler("str_repeat('x', 1 << 30)", "ini_set('memory_limit', '16M');"), ENTRY_POINT)
        self.assertEqual(host.call().status, 500)
        self.assertNotEqual(host.process.wait(PATIENCE_SECONDS), 0)
        self.assertIn("Allowed memory size", host.log)

    def test_failed_loads_say_why(self):
        self.assert_load_fails("<?php\nfunction (", ENTRY_POINT, "ParseError", "deployarchive:2")
        self.assert_load_fails("<?php\necho (;", "", "syntax error", "line 2")
        self.assert_load_fails("<?php function a() {} function a() {}", ENTRY_POINT, "Cannot redeclare")
        self.assert_load_fails("<?php exit;", ENTRY_POINT, "called exit")
        self.assert_load_fails({"a.php": ""}, ENTRY_POINT, "no index.php")
        self.assert_load_fails({"a.php": ""}, "", "needs an entry point")
        self.assert_load_fails(self.greeting, "index.php::absent", "no function named 'absent'")
        self.assert_load_fails("<?php require __DIR__ . '/vendor/autoload.php';", ENTRY_POINT, "composer install")
        self.assert_load_fails(r"<?php new Absent\Client();", ENTRY_POINT, r"Absent\Client", "composer require")

    def test_a_body_over_64_mib_is_refused(self):
        self.assert_body_limit(64 << 20)


if __name__ == "__main__":
    unittest.main()

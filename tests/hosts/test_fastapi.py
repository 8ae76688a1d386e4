"""The FastAPI host."""

import sys
import unittest

from harness import HOSTS, LIBRARIES, HostTest, install
from protocol import ProtocolTests

TEXT = "from fastapi.responses import PlainTextResponse as Text\n"


class FastApi(ProtocolTests, HostTest):
    command = (sys.executable, "-u", "-B", HOSTS / "python/fastapi_host.py")
    variables = (("TAPLINE_HOST_LIBRARIES", LIBRARIES),)
    extension = ".py"
    greeting = TEXT + "def main(request): return Text('hello')"
    echo = TEXT + "async def main(r): return Text(f'{r.method} {r.url.path} {(await r.body()).decode()}')"
    gated = (
        TEXT + "import asyncio, os\nasync def main(request):\n    print('waiting')\n"
        "    while not os.path.exists('gate'): await asyncio.sleep(0.005)\n    return Text('done')"
    )
    failing = "async def main(request):\n    raise ValueError('boom')"
    large = TEXT + "def main(request): return Text(b'x' * (8 << 20))"

    @classmethod
    def setUpClass(cls):
        install(sys.executable, "-B", HOSTS / "python/_tapline_libraries.py", "fastapi", "uvicorn")

    def test_results_exceptions_and_logs_are_fastapis(self):
        host = self.serve(
            "import fastapi, logging\nasync def main(request):\n    logging.info('visible')\n"
            "    if request.query_params: raise fastapi.HTTPException(418, 'tea')\n"
            "    return {'path': request.url.path}"
        )
        self.assertEqual(host.call("/docs").json, {"path": "/docs"})
        refused = host.call("/?a=1")
        self.assertEqual((refused.status, refused.json), (418, {"detail": "tea"}))
        self.assertIn(" - INFO - visible\n", host.log)


if __name__ == "__main__":
    unittest.main()

"""Times a save of a function's code until the first answer from the new code, and writes the table."""

import http.client
import json
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from rig import BINARY, Rig, free_port, until

PAGE = Path("docs/performance.md")
SAVES = 11
# The language, what its function depends on, the file that says so, that file's text, and the file that is saved.
CASES = [
    ("python", "numpy", "requirements.txt", "numpy\n", "main.py"),
    ("node", "lodash", "package.json", json.dumps({"dependencies": {"lodash": "4"}}), "index.js"),
    ("go", "nothing", "go.mod", "module example.test/f\ngo 1.19\n", "main.go"),
]


def answer(port: int) -> str:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("GET", "/f")
        return connection.getresponse().read().decode()


def seconds_until_answered(port: int, text: str) -> float:
    start = time.monotonic()
    until(f"the answer {text}", lambda: text in answer(port))
    return time.monotonic() - start


def row(language: str, dependency: str, manifest: str, manifest_text: str, code_file: str) -> str:
    with closing(Rig()) as rig:
        new = [str(Path(BINARY).resolve()), "new", "f", "--language", language]
        subprocess.run(new, cwd=rig.root, check=True, capture_output=True)
        (rig.root / "f" / manifest).write_text(manifest_text)
        code = rig.root / "f" / code_file
        template = code.read_text()
        port = free_port()
        command = [BINARY, "run", rig.root, f"--listen={port}", "--grpc=0", "--metrics=0", "--log-format=json"]
        rig.spawn("0,1", port, command, TAPLINE_CACHE_DIR=str(rig.root / "cache"))
        first = seconds_until_answered(port, "Hello")
        times = []
        for number in range(SAVES):
            # Nobody saves again at once, so the pool has time to fill.
            time.sleep(1)
            code.write_text(template.replace("Hello", f"Save {number}"))
            times.append(seconds_until_answered(port, f"Save {number} "))
    line = f"| {language} | {dependency} | {first:.1f} s | {median(times):.2f} s | {max(times):.2f} s |"
    print(line, flush=True)
    return line


def main() -> None:
    head = "| Language | Depends on | First answer | After a save, median | Longest |\n|---|---|---|---|---|\n"
    table = head + "\n".join(row(*case) for case in CASES) + "\n\n"
    PAGE.write_text(re.sub(r"\| Language \| Depends on \|.*?\n\n", table, PAGE.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()

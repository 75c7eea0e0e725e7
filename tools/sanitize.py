"""Runs the kernels' GPU tests under compute-sanitizer: `python tools/sanitize.py [pytest arguments]`.

It needs a Hopper GPU and the CUDA toolkit. Tests marked `large` are left out: the tools slow a kernel a hundredfold.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

TOOLS = ("memcheck", "racecheck", "synccheck")
SECONDS = int(os.environ.get("SANITIZE_SECONDS", "900"))
"""A share of the tests that takes longer has hung. The last line of its output names the test."""
PYTEST = (sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu and not large")


def sanitize(tool: str, tests: list[str]) -> bool:
    # Libraries probe the driver with calls that are meant to fail, and their own kernels are not ours to check.
    options = ["--error-exitcode=9", "--report-api-errors=no", "--print-limit=0", "--show-backtrace=no"]
    checker = ["compute-sanitizer", f"--tool={tool}", *options, "--kernel-name-exclude=kns=_ZN2at"]
    command = ["timeout", "--kill-after=2", str(SECONDS), *checker, *PYTEST, "-vv", *tests]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    summary = "; ".join(re.findall(r"\d+ (?:passed|failed)|\w+ SUMMARY: .*", done.stdout)) or "did not finish"
    print(f"{tool}: {summary}", *[done.stdout, done.stderr] * bool(done.returncode), sep="\n", flush=True)
    return done.returncode == 0 and "passed" in summary


def main() -> None:
    listing = subprocess.run(
        [*PYTEST, "--collect-only", *(sys.argv[1:] or ["tests/kernels"])], capture_output=True, text=True, check=False
    )
    tests = [line for line in listing.stdout.splitlines() if "::" in line]
    if listing.returncode:
        raise SystemExit(listing.stdout)
    shares = min(len(tests), max(1, (os.cpu_count() or 1) // len(TOOLS)))
    jobs = list(product(TOOLS, (tests[i::shares] for i in range(shares))))
    with ThreadPoolExecutor(len(jobs)) as pool:
        clean = list(pool.map(lambda job: sanitize(*job), jobs))
    print(f"{len(tests)} tests under each of {', '.join(TOOLS)}: {'clean' if all(clean) else 'NOT clean'}.")
    sys.exit(not all(clean))


if __name__ == "__main__":
    main()

"""Downloads QEMU from a conda channel, and prints a line at each step. qemu.py runs this as a script."""

import asyncio
import os
import sys
from pathlib import Path

PACKAGE = "qemu-execve-aarch64 >=10.1,<11"
UNUSED = ("sysroot_", "kernel-headers_", "tzdata")  # Our programs are static. These are most of the download.


async def fetch(channel: str, draft: Path, prefix: Path) -> None:
    import rattler

    print("looking up the packages", flush=True)
    gateway = rattler.Gateway(cache_dir=draft / "index")
    found = await rattler.solve([channel], [PACKAGE], gateway, virtual_packages=rattler.VirtualPackage.detect())
    records = [record for record in found if not record.name.normalized.startswith(UNUSED)]
    megabytes = sum(record.size or 0 for record in records) / 1e6

    class Reporter(rattler.InstallerReporter):
        done = 0

        def on_transaction_operation_complete(self, *_: object) -> None:
            self.done += 1
            print(f"{self.done} of {len(records)} packages, {megabytes:.0f} MB in all", flush=True)

    print(f"downloading {megabytes:.0f} MB", flush=True)
    await rattler.install(
        records,
        draft / "prefix",
        cache_dir=draft / "packages",
        alternative_target_prefix=prefix,
        execute_link_scripts=False,
        reporter=Reporter(),  # type: ignore[abstract]
    )


def main(channel: str, draft: str, prefix: str) -> int:
    try:
        asyncio.run(fetch(channel, Path(draft), Path(prefix)))
    except Exception as error:  # rattler's errors have no common base.
        no_build = type(error).__name__ == "SolverError"
        cause = "the channel has no build for this platform" if no_build else "the download failed. Are you offline?"
        Path(draft, "error").write_text(f"{cause} ({' '.join(str(error).split())[:300]})")
        print("failed", flush=True)
        return 1
    print("done", flush=True)
    return 0


if __name__ == "__main__":
    # Not sys.exit: rattler's threads may still touch Python objects, and crash an interpreter that is shutting down.
    os._exit(main(*sys.argv[1:]))

"""What each compiler is given, and so what its cache knows of."""

import numpy as np
import pytest

import workbench as wb
from workbench.runtime import arm
from workbench.runtime.host import HostFunction


def in_cuda(head, options):
    out = np.zeros(1, np.int32)
    wb.Kernel(f"{head}\n__global__ void f(int* out) {{ *out = VALUE; }}", "f", options=options)(1, 1, (out,))
    return out[0]


def on_the_host(head, options):
    out = np.zeros(1, np.int32)
    HostFunction(f"{head}\nvoid f(int out[]) {{ *out = VALUE; }}", "f", options=options)(out)
    return out[0]


def on_arm(head, options):
    return arm.Library(f"{head}\nint f(void) {{ return VALUE; }}", options)["f"]().value


@pytest.mark.parametrize("run", [in_cuda, on_the_host, on_arm])
@pytest.mark.parametrize("way", ["folder", "relative folder", "absolute name", "macro", "option"])
def test_a_changed_header_is_seen_however_it_comes_in(tmp_path, monkeypatch, run, way):
    monkeypatch.chdir(tmp_path)
    header = tmp_path / "my headers" / "value.h"
    header.parent.mkdir()
    head, options = {
        "folder": ('#include "value.h"', [f"-I{header.parent}"]),
        "relative folder": ("#include <my headers/value.h>", ["-I", "."]),
        "absolute name": (f'#include "{header}"', []),
        "macro": (f'#define HEADER "{header}"\n#include HEADER', []),
        "option": ("", ["-include", str(header)]),
    }[way]
    for value in (1, 2):
        header.write_text(f"#define VALUE {value}\n")
        assert run(head, options) == value


@pytest.mark.parametrize("run", [in_cuda, on_the_host, on_arm])
def test_the_invisible_characters_of_a_web_page_are_dropped(run):
    assert run("\ufeff#define\xa0VALUE\u200b 7\r", []) == 7

"""alloca, against its definition."""

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon.case import entry

FUNCTION = """.func (.param .b32 result) twice(.param .b32 given) {
    .reg .b64 first, second; .reg .b32 x, y; ld.param.b32 x, [given];
    alloca.u64 first, 300; alloca.u64 second, 4, 64; st.local.b32 [first+296], x; st.local.b32 [second], 1;
    ld.local.b32 y, [first+296]; ld.local.b32 x, [second]; mad.lo.u32 x, y, 2, x; st.param.b32 [result], x; ret;
}"""
BODY = """.reg .b64 mark, place; .reg .b32 turn; .reg .pred more; mov.u32 turn, 0;
    AGAIN: stacksave.u64 mark; alloca.u64 place, 400; st.local.b32 [place], %t;
    { .param .b32 x, y; st.param.b32 [x], %t; call (y), twice, (x); ld.param.b32 %t, [y]; }
    { .reg .b32 kept; ld.local.b32 kept, [place]; add.u32 %t, %t, kept; }
    stackrestore.u64 mark; add.u32 turn, turn, 1; setp.lt.u32 more, turn, 4; @more bra AGAIN;
    st.global.b32 [%out], %t;"""


def run(body):
    out = np.zeros(1, np.uint32)
    wb.sim.run(entry(body, declarations=FUNCTION), "probe", (1,), (1,), [out, out])
    return out[0]


def test_a_return_or_a_restore_frees_what_was_allocated():
    assert run(BODY) == 40  # four turns of t = 3 * t + 1
    with pytest.raises(wb.KernelFault, match="more than 1,024 bytes with alloca"):
        run(BODY.replace("stackrestore.u64 mark;", ""))

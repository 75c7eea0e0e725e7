"""Run on the GPU each generated kernel that the recording lacks, and add its output. Delete the file to record all."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import workbench as wb
from tests.sim.silicon import RECORDING, cases
from workbench import runtime

chip = runtime.gpu_for("sm_90a")
if chip is None:
    sys.exit("Recording needs a GPU that runs sm_90a, such as an H100.")
recorded = dict(np.load(RECORDING)) if RECORDING.exists() else {}
outputs = {"device": np.array(chip.name)} | {name: recorded[name] for name in cases() if name in recorded}
# Arguments choose among the new kernels by the start of their names, since one that faults ends the process.
new = [case for name, case in cases().items() if name not in outputs and name.startswith(tuple(sys.argv[1:]) or "")]
with ThreadPoolExecutor() as pool:
    kernels = list(pool.map(lambda case: case.kernel(), new))
try:
    for case, kernel in zip(new, kernels, strict=True):
        print(case.name)
        outputs[case.name] = case.run(kernel, lambda array: wb.to_device(array, arch="sm_90a"))
finally:
    np.savez_compressed(RECORDING, **outputs)
    print(f"The recording has {len(outputs) - 1} of {len(cases())} kernels.")

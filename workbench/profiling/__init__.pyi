# The API, which docs/reference.md lists.
from . import bench as bench
from .errors import ProfileError as ProfileError, SimulatedTime as SimulatedTime, WrongResult as WrongResult
from .model.predicting import predict as predict
from .model.prediction import Prediction as Prediction
from .ranges import annotate as annotate
from .readers import load as load
from .results.comparison import compare as compare
from .results.cpu_reports import EventCounts as EventCounts, Samples as Samples
from .results.kernel_report import KernelReport as KernelReport
from .results.perfetto import to_perfetto as to_perfetto
from .results.trace import Trace as Trace
from .sweeps.sweep import Sweep as Sweep
from .timing.measuring import Contender as Contender, measure as measure
from .timing.rooflines import Roofline as Roofline, ceilings as ceilings
from .timing.timings import Timing as Timing, Timings as Timings
from .timing.tuning import forget_tuning as forget_tuning, tune as tune
from .tools.linux_perf import perf as perf
from .tools.nsight import ncu as ncu, nsys as nsys
from .tools.torch_profiler import torch_trace as torch_trace

# For the lessons, which docs/writing-lessons.md lists.
from . import recordings as recordings
from .teaching import gemm_configs as gemm_configs, launches as launches, levels as levels, stamps as stamps
from .teaching.sme import survey_sme as survey_sme
from .tools.programs import find as find

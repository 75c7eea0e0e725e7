"""Reading the files of ncu and perf."""

import csv
import io
import math
import os
import re
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from workbench import profiling


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return profiling.load(tmp_path / "file")

    return load


def details(duration=("ns", "1,234,560"), share="61.84", **dialect):
    file = io.StringIO()
    writer = csv.writer(file, **{"quoting": csv.QUOTE_ALL, "lineterminator": "\n", **dialect})
    header = [
        "ID",
        "Process ID",
        "Kernel Name",
        "Section Name",
        "Metric Name",
        "Metric Unit",
        "Metric Value",
        "Rule Name",
    ]
    metrics = [("Memory Throughput", "%", share), ("Duration", *duration), ("Memory Throughput", "Gbyte/s", "196")]
    writer.writerows([header, *(["0", "7", "k<1, 2>(float *)", "Section", *metric] for metric in metrics)])
    writer.writerow(["0", "7", "k<1, 2>(float *)", "Rules", "", "", "", "Advice, with a comma"])
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        details(),
        details(("msecond", "1.23456")),
        details(("us", "1,234.56")),
        details(("ns", "1.234.560"), "61,84"),
        details(("us", "1\u202f234,56"), "61,84", delimiter=";", quoting=csv.QUOTE_MINIMAL),
        details(lineterminator="\r\n"),
        pd.read_csv(io.StringIO(details())).to_csv(),
        pd.read_csv(io.StringIO(details())).to_csv(index=False),
        f'==PROF== Connected\nloss: "0.3\n1,2,3\n{details()}==PROF== Disconnected\n\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ncu_csv_as_people_save_it(load, text, encoding):
    report = load(text, encoding)
    assert report.kernels[["name", "duration_ns"]].to_numpy().tolist() == [["k<1, 2>(float *)", 1_234_560]]
    assert report.total("Memory Throughput") == 61.84 and report.total("Memory Throughput (byte/s)") == 196e9
    assert report.explain().set_index("figure").loc["Tensor cores", "value"] == "not collected"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (details(("fortnight", "1")), "none of ncu's units"),
        (details().split("\n")[0] + "\n", "no metrics"),
        (details(("ns", "1,234,560"), "61,84"), "two ways"),
        ("==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - The user", "administrator"),
        ("==WARNING== No kernels were profiled.\n", "No kernels"),
        ("==PROF== Connected\n  Duration  us  12\n", "no table of metrics"),
    ],
)
def test_ncu_failures(load, text, message):
    with pytest.raises(profiling.ProfileError, match=message):
        load(text)


@pytest.fixture
def samples():
    """NVIDIA's reports of a transpose with and without bank conflicts, which come with Nsight Compute."""
    ncu = profiling.find("ncu")
    found = sorted(Path(ncu).resolve().parent.glob("extras/samples/sharedBankConflicts/*.ncu-rep")) if ncu else []
    return found or pytest.skip("no samples of Nsight Compute")


def test_ncu_reports_side_by_side(samples, tmp_path):
    conflicted, padded = map(profiling.load, samples)
    table = profiling.compare({"before": conflicted, "after": padded}).table
    # Stores take 1 wavefront, and loads down a column 32.
    assert table.loc["Bank conflicts", ["before", "after"]].tolist() == ["16.50x", "1.00x"]
    assert conflicted.stalls().index[0] == "mio_throttle" and table["meaning"].str.endswith(".").all()
    conflicted.save(tmp_path / "saved.json")
    assert profiling.load(tmp_path / "saved.json").explain().equals(conflicted.explain())


@pytest.mark.parametrize("options", [["--page", "raw"], ["--print-details", "all"], ["--print-units", "base"]])
def test_ncu_csv_agrees_with_the_report(samples, load, options):
    command = [profiling.find("ncu"), "--import", samples[0], "--csv", *options]
    from_csv = load(subprocess.run(command, capture_output=True, text=True, check=True).stdout).figures()
    from_report = profiling.load(samples[0]).figures()
    known = {key: value for key, value in from_csv.items() if not math.isnan(value)}
    assert len(known) >= 11 and known == pytest.approx({key: from_report[key] for key in known}, rel=0.01)


@pytest.mark.parametrize("size", [6, 100, 30_000, -1])
def test_a_cut_ncu_report_is_not_taken_for_whole(samples, tmp_path, size):
    (tmp_path / "cut").write_bytes(samples[0].read_bytes()[:size])
    with pytest.raises(profiling.ProfileError, match="cut short"):
        profiling.load(tmp_path / "cut")


SEPARATED = """# started on Sat Jan  2 08:33:05 2027

1234.50,msec,task-clock:u,1234500000,100.00,0.598,CPUs utilized
<not supported>,,cycles:u,0,100.00,,
4900123,,cpu/event=0x3c,umask=0x0/,545222,62.50,81.209,K/sec
,,,,,0.25,stalled cycles per insn
"""
ALIGNED = """3 results from the program

 Performance counter stats for './a b' (2 runs):

          1,234.50 msec task-clock                       #    0.799 CPUs utilized            ( +-  1.71% )
   <not supported>      cycles
         4,900,123      cpu/event=0x3c,umask=0x0/        #  101.600 K/sec       ( +-  1.02% )  (62.50%)

         1.5934 +- 0.0000116 seconds time elapsed  ( +-  1.96% )
"""
JSON = """{"counter-value" : "1234.500000", "unit" : "msec", "event" : "task-clock", "pcnt-running" : 100.00}
{"counter-value" : "<not supported>", "unit" : "", "event" : "cycles", "pcnt-running" : 100.00}
{"counter-value" : "4900123.000000", "unit" : "", "event" : "cpu/event=0x3c,umask=0x0/", "pcnt-running" : 62.50}
"""
REPEATED = """1234.50;msec;task-clock;10.67%;545222;100.00;0.598;CPUs utilized
<not supported>;;cycles;0.00%;0;100.00;;
4900123;;cpu/event=0x3c,umask=0x0/;1.02%;545222;62.50;81.209;K/sec
"""
INTERVALS = """     0.100228472,CPU0,1000.25,msec,task-clock,1025338,100.00,0.010,CPUs utilized
     0.100228472,CPU0,<not supported>,,cycles,0,100.00,,
     0.152042862,CPU1,234.25,msec,task-clock,65978,100.00,0.001,CPUs utilized
     0.152042862,CPU1,4900123,,cpu/event=0x3c,umask=0x0/,65978,62.50,0.000,/sec
"""
GERMAN = ALIGNED.replace("1,234.50", "1.234,50").replace("4,900,123", "4.900.123").replace("1.5934", "1,5934")
GERMAN = GERMAN.replace("62.50", "62,50")


QUOTED = "\n".join('"' + '", "'.join(line.split(";")) + '"' for line in REPEATED.splitlines()).replace("1234", "1,234")


@pytest.mark.parametrize(
    "text", [SEPARATED, QUOTED, ALIGNED, JSON, REPEATED, INTERVALS, GERMAN, ALIGNED.replace("\n", "\r\n")]
)
def test_perf_stat_in_every_style(load, text):
    counts = load(text)
    assert counts.total("task-clock") == 1234.5 and counts.total("cpu/event=0x3c,umask=0x0/") == 4_900_123
    assert math.isnan(counts.total("cycles"))
    assert "not supported" in repr(counts) and "estimated from 62.5" in repr(counts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SEPARATED[:150], "cut short"),
        (REPEATED.replace("1234.50", "n/a"), "Line 1 is not a count"),
        (SEPARATED.replace("4900123", "n/a"), "Line 5 is not a count"),
        (SEPARATED.replace("1234.50", ""), "Line 3 is not a count"),
        (ALIGNED[:300], "cut short"),
        (JSON[:150], "cut short"),
        (JSON.replace("100.00", "100,00"), "LC_ALL=C"),
        ("1234,50,msec,task-clock,545222,100,00,0,598,CPUs utilized\n49,,page-faults,545222,100,00,,\n", "LC_ALL=C"),
        ("1234,50;msec;task-clock;545222;100,00;0,598;CPUs utilized\n49;;page-faults;545222;100,00;;\n", "LC_ALL=C"),
    ],
)
def test_perf_stat_failures(load, text, message):
    with pytest.raises(profiling.ProfileError, match=message):
        load(text)


SCRIPT = """Web Content 2 10266/10267 [001]  1743.413852:     300 cycles:u:
\t    7f4a44af2ad7 std::map<int, <b>>::at(int const&) const+0x77a (/opt/my app/lib (old).so)
\t    7f4a44af2000 main+0x1 (/opt/a.out)

Web Content 2 10266/10267 [001]  1743.513852:     100 cycles:u:
\t    7f4a44af2ad7 [unknown] (/usr/lib/libc.so.6)
\t    7f4a44af2000 main+0x9 (/opt/a.out)

"""


def test_perf_script_with_spaces_in_names(load):
    samples = load(SCRIPT)
    at = "std::map<int, <b>>::at(int const&) const"
    assert list(samples.rows["stack"]) == [("Web Content 2", "main", at), ("Web Content 2", "main", "[libc.so.6]")]
    assert samples.functions().loc[at].tolist() == [1, 0.75, 0.75] and samples.functions().loc["main", "total"] == 1
    assert "<b>>" not in samples._repr_html_()
    with pytest.raises(profiling.ProfileError, match="cut short"):
        load(SCRIPT[:-12])


def test_samples_without_call_graphs_and_folded_stacks(load):
    flat = "           dd 17  1743.4:  250000 cpu-clock:  ffffffff816d92ca read_zero+0x7a ([kernel.kallsyms])\n"
    assert load(flat * 3).rows[["stack", "samples"]].to_numpy().tolist() == [[("dd", "read_zero"), 3]]
    assert load("main;f(int, int) 30\nmain 10\n").functions().loc["f(int, int)", "own"] == 0.75


def raw(duration, unit="us", metric="gpu__time_duration.sum"):
    return f'"ID","Process ID","Kernel Name","CC","{metric}"\n"","","","","{unit}"\n"0","7","k","9.0","{duration}"\n'


FIRST, SECOND = details(("ns", "1,000")), details(("ns", "2,000"))


@pytest.mark.parametrize(
    ("text", "durations"),
    [
        (FIRST + SECOND, [1000, 2000]),
        (FIRST + FIRST + FIRST, [1000] * 3),
        (FIRST + "==PROF== Connected\n\ufeff" + SECOND, [1000, 2000]),
        (FIRST + SECOND.partition("\n")[2], [1000, 2000]),
        (FIRST + SECOND.partition("\n")[2].replace('"7"', '"8"').replace("k<", "other<"), [1000, 2000]),
        (FIRST + details(("us", "2,50"), "61,84", delimiter=";"), [1000, 2500]),
        (raw(1) + raw(2, "ms"), [1000, 2_000_000]),
        (raw(1) + raw(2, "ms").partition("\n")[2], [1000, 2_000_000]),
        (raw(3) + FIRST + raw(4), [3000, 1000, 4000]),
    ],
    ids=range(9),
)
def test_appended_runs_of_ncu_are_all_kept(load, text, durations):
    report = load(text)
    assert report.kernels["duration_ns"].tolist() == durations and "several runs" in repr(report)
    assert [report.figures(run)["duration"] for run in report.kernels.index] == durations


def test_ncu_names_every_card_and_keeps_a_label_of_two_sections(load):
    assert "capability 9.0, compute capability 8.6" in load(raw(1) + raw(1).replace("9.0", "8.6")).where
    report = load(details() + '"0","7","k<1, 2>(float *)","Other","Memory Throughput","%","5.00"\n')
    assert len(report.kernels) == 1 and report.total("Memory Throughput (Other)") == 5


STYLES = {"plain": [], "csv": ["-x,"], "semicolons": ["-x;"], "json": ["-j"]}


@pytest.fixture(params=STYLES)
def stat(request):
    """Runs the real perf, and gives what it prints."""

    def run(*options, script="sleep 0.03; /bin/true"):
        command = ["perf", "stat", *STYLES[request.param], *options, "--", "/bin/sh", "-c", script, "--token=hunter2"]
        return subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True).stderr

    return run if profiling.find("perf") else pytest.skip("no perf")


def printed_faults(text):
    return [float(count) for count in re.findall(r"(\d+(?:\.0+)?)(?: +|,,|;;|\", \"unit.{0,20})page-faults", text)]


@pytest.mark.parametrize("options", [[], ["--no-csv-summary"]], ids=str)
def test_a_summary_is_not_added_to_its_intervals(stat, load, options, tmp_path):
    text = stat("-e", "page-faults,task-clock", "-I", "10", "--summary", *options)
    *parts, total = printed_faults(text)
    load(text).save(tmp_path / "saved")
    for counts in load(text), profiling.load(tmp_path / "saved"):
        assert counts.total("page-faults") == total > 0
        assert counts.intervals.query("metric == 'page-faults'")["value"].dropna().tolist() == parts
    assert load(text + text).wide()["page-faults"].tolist() == [total, total]


@pytest.mark.parametrize("options", [[], ["-r", "2"], ["-I", "10"]], ids=str)
def test_appended_runs_of_perf_stay_apart(stat, load, options, tmp_path):
    scripts, options = ["sleep 0.03", "ls /; ls /; sleep 0.03"], ["-e", "page-faults,task-clock", *options]
    texts = [stat(*options, script=script) for script in scripts]
    counts, totals = load("".join(texts)), [sum(printed_faults(text)) for text in texts]
    assert counts.wide()["page-faults"].tolist() == totals and f"{totals[1]:,.0f}" in repr(counts).split("Run 1")[1]
    for script in scripts:
        stat(*options, "--append", "-o", tmp_path / "out", script=script)
    assert len(profiling.load(tmp_path / "out").wide()) == 2


def test_an_event_in_two_groups_is_not_doubled(stat, load):
    text = stat("-e", "{page-faults,task-clock},{page-faults,cs}")
    assert [load(text).total(name) for name in ("page-faults", "page-faults #2")] == printed_faults(text)


def test_arguments_are_in_no_saved_form(stat, load, tmp_path):
    counts = load(stat("-e", "page-faults", script="true '\n   5      hunter2\n' " + "x" * 2000))
    counts.save(tmp_path / "saved")
    forms = (tmp_path / "saved").read_text(), repr(counts), counts._repr_html_(), counts.rows.to_csv()
    assert counts.total("page-faults") > 0 and not any("hunter2" in form for form in forms)


TITLE, END = "\n Performance counter stats for 'system wide':\n\n", "\n   0.2 seconds time elapsed\n"


@pytest.mark.parametrize("place", ["CPU{}", "S0-D0-C{},2", "N{},8", "Web Content-7{}", "kworker/0:1-1{}"])
@pytest.mark.parametrize("style", ["csv", "plain"])
def test_counts_by_place_add_up_once(load, place, style):
    def lines(time, *counts):
        cells = [[*filter(None, [time]), *place.format(n).split(","), count] for n, count in enumerate(counts)]
        if style == "plain":
            return "".join("     ".join(row) + "      cycles     #  1.0 GHz\n" for row in cells)
        return "".join(",".join(row) + ",,cycles,500,100.00,,\n" for row in cells)

    intervals = lines("0.100000000", "100", "20") + lines("0.200000000", "<not counted>", "3")
    summary = TITLE + lines("", "100", "23") + END if style == "plain" else lines("summary", "100", "23")
    heading = "#           time comm-pid   counts unit events\n"
    for text in heading + intervals, heading + intervals + summary:
        assert load(text).total("cycles") == 123 and load(text).rows["place"].nunique() == 2
    assert "without 1 that were not counted" in repr(load(heading + intervals))


def test_what_follows_intervals_is_another_run_unless_it_is_their_sum(load):
    text = "0.100000000,100,,cycles,5,100.00,,\n0.200000000,20,,cycles,5,100.00,,\n{},,cycles,5,100.00,,\n"
    assert [load(text.format(last)).wide()["cycles"].tolist() for last in (120, 777)] == [[120], [120, 777]]


@pytest.mark.parametrize(
    "count", ["4900123", "4,900,123", "4.900.123", "4\u202f900\u202f123", "49,00,123", "4'900'123"]
)
def test_plain_counts_among_the_programs_output(load, count):
    entry = f"  {count}      instructions   #  1.1 insn per cycle\n          #  0.2 stalled cycles per insn  (62.50%)\n"
    counts = load(f"1000 iterations\n{TITLE}{entry}{END}12 files\n")
    assert counts.wide().to_dict("records") == [{"instructions": 4_900_123, "elapsed": 0.2}]
    assert "estimated from 62.50%" in repr(counts)


def test_samples_of_two_events_are_not_mixed(load):
    samples = load(SCRIPT + SCRIPT.replace("cycles:u", "cycles"))
    assert samples.total("cycles:u") == samples.total("cycles") == 400 and repr(samples).count("2 samples of") == 2
    stacks = load('process 7:"python app.py --token=a;b";main (app.py:1) 3\n').rows["stack"]
    assert list(stacks) == [("process 7", "main (app.py:1)")]


@pytest.mark.parametrize(
    ("text", "total"),
    [
        # A task that spent a quarter of its time on the small cores. perf scales each count up to the whole time.
        ("400,,cpu_atom/cycles/,250,25.00,,\n800,,cpu_core/cycles/,750,75.00,,\n", 700),
        ("<not counted>,,cpu_atom/cycles/,0,0.00,,\n800,,cpu_core/cycles/,750,100.00,,\n", 800),
        ("400,,cpu_atom/cycles/,250,100.00,,\n,250,100.00,,,24.0,%  tma_frontend_bound\n", 400),
        ("400,,cpu_atom/cycles/u,250,25.00,,\n800,,cpu_core/cycles/u,750,75.00,,\n", 700),
        ("400,,cpu_atom/cycles/,1000,100.00,,\n800,,cpu_core/cycles/,1000,100.00,,\n", 1200),  # perf stat -a
    ],
)
def test_a_hybrid_processors_counts_have_one_total(load, text, total):
    counts = load(text)
    assert counts.total("cycles") == total and "cpu_atom/cycles/" in repr(counts)


def test_a_hybrid_processors_samples_make_one_profile(load):
    samples = load(SCRIPT.replace("cycles:u", "cpu_core/cycles/u", 1).replace("cycles:u", "cpu_atom/cycles/u"))
    assert samples.functions()["samples"].sum() == 2 and samples.functions("cpu_atom/cycles/u")["samples"].sum() == 1

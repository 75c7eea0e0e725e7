"""Reads Nsight Systems' SQLite export. Tables are absent when empty, and their columns differ by version."""

import math
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.ranges import CAPTURE
from workbench.profiling.results.report import recorded_with
from workbench.profiling.results.trace import Trace
from workbench.profiling.tools import programs

_RANGES, _MARKS = (59, 60, 70, 71), (34, 65)  # NVTX event types: push-pop and start-end, live or from a text file
_COPIES = {1: "host to device", 2: "device to host", 8: "device to device", 9: "host to host", 10: "peer to peer"}
_COPIES |= {11: "unified, host to device", 12: "unified, device to host", 13: "unified, device to device"}
_NUMBERED = re.compile(r", (?=(?:op_id|seq) = \d)")
_COLUMNS = ["name", "kind", "start", "end", "process", "thread", "device", "stream", "correlation", "detail"]


def read_rep(path: Path) -> Trace:
    """Has nsys turn its own format, which nothing else reads, into SQLite."""
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "export.sqlite")
        done = programs.run("nsys", ["export", "--type=sqlite", f"--output={database}", str(path.resolve())])
        if done.status or not database.exists():
            raise ProfileError(
                "nsys could not export it. It is cut short, or was made by a newer nsys: export it where it was made, "
                f"with `nsys export --type sqlite`. nsys said:\n{done.output}"
            )
        return read_sqlite(database)


def read_sqlite(path: Path) -> Trace:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            return _Export(database).trace()
    except sqlite3.DatabaseError as error:
        raise ProfileError(f"The database is cut short or damaged ({error}): copy or export it again.") from None


class _Export:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if not self.tables & {"StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA"}:
            raise ProfileError("It is a SQLite database, but no export of Nsight Systems.")
        self.strings = dict(database.execute("SELECT id, value FROM StringIds")) if "StringIds" in self.tables else {}

    def select(self, table: str, *columns: str) -> pd.DataFrame:
        """These columns of a table, as Python objects: thread numbers need 64 bits. One that is absent is all None."""
        present = {row[1] for row in self.database.execute(f"PRAGMA table_info({table})")}
        listed = ", ".join(f'"{column}"' if column in present else "NULL" for column in columns)
        rows = self.database.execute(f"SELECT {listed} FROM {table}").fetchall() if table in self.tables else []
        return pd.DataFrame(rows, columns=list(columns), dtype=object)

    def on_host(self, table: str, *columns: str) -> pd.DataFrame:
        rows = self.select(table, "start", "end", "globalTid", *columns)
        thread = rows["globalTid"].fillna(0).astype("int64")
        return rows.assign(process=thread // 2**24, thread=thread % 2**24)

    def on_gpu(self, activity: str, *columns: str) -> pd.DataFrame:
        common = ("start", "end", "globalPid", "deviceId", "streamId", "correlationId")
        rows = self.select(f"CUPTI_ACTIVITY_KIND_{activity}", *common, *columns)
        rows = rows.rename(columns={"deviceId": "device", "streamId": "stream", "correlationId": "correlation"})
        return rows.assign(process=rows["globalPid"].fillna(0).astype("int64") // 2**24)

    def annotations(self) -> pd.DataFrame:
        rows = self.on_host("NVTX_EVENTS", "eventType", "text", "textId", "domainId")
        rows["name"] = rows["text"].fillna(rows["textId"].map(self.strings)).fillna("")
        # torch's emit_nvtx numbers each call of an operator, which would leave nothing to add up by name.
        parts = {name: _NUMBERED.split(name, 1) for name in set(rows["name"])}
        rows["detail"] = rows["name"].map({name: "".join(split[1:]) for name, split in parts.items()})
        rows["name"] = rows["name"].map({name: split[0] for name, split in parts.items()})
        rows["kind"] = rows["eventType"].map(dict.fromkeys(_RANGES, "range") | dict.fromkeys(_MARKS, "mark"))
        ours = rows.loc[(rows["eventType"] == 75) & (rows["name"] == "workbench"), "domainId"]
        rows.loc[(rows["name"] == CAPTURE) & rows["domainId"].isin(ours), "kind"] = "capture"
        return rows[rows["kind"].notna()]

    def calls(self) -> pd.DataFrame:
        rows = self.on_host("CUPTI_ACTIVITY_KIND_RUNTIME", "nameId", "correlationId")
        names = {key: re.sub(r"_v\d+$", "", self.strings.get(key, "")) for key in set(rows["nameId"])}
        return rows.assign(kind="api", name=rows["nameId"].map(names), correlation=rows["correlationId"])

    def kernels(self) -> pd.DataFrame:
        geometry = [f"{what}{axis}" for what in ("grid", "block") for axis in "XYZ"] + ["registersPerThread"]
        rows = self.on_gpu("KERNEL", "demangledName", "shortName", *geometry)
        name = rows["demangledName"].fillna(rows["shortName"]).map(self.strings).fillna("unnamed kernel")
        shapes = list(zip(*(rows[column] for column in geometry), strict=True))
        detail = {shape: "grid {}x{}x{}, block {}x{}x{}, {} registers".format(*shape) for shape in set(shapes)}
        return rows.assign(kind="kernel", name=name, detail=[detail[shape] for shape in shapes])

    def graphs(self) -> pd.DataFrame:
        """Without `--cuda-graph-trace=node`, a whole graph is one event."""
        return self.on_gpu("GRAPH_TRACE").assign(kind="kernel", name="CUDA graph (its kernels were not traced)")

    def copies(self) -> list[pd.DataFrame]:
        copies, fills = self.on_gpu("MEMCPY", "bytes", "copyKind"), self.on_gpu("MEMSET", "bytes")
        names = [f"copy {_COPIES.get(kind, '')}".strip() for kind in copies["copyKind"]]
        parts = copies.assign(kind="copy", name=names), fills.assign(kind="memset", name="memset")
        return [rows.assign(detail=[f"{size or 0:,} bytes" for size in rows["bytes"]]) for rows in parts]

    def where(self) -> str:
        facts = dict(self.select("META_DATA_EXPORT", "name", "value").to_numpy())
        tool = f"Nsight Systems {facts.get('EXPORT_PRODUCT_DATE', '')}".strip()
        return recorded_with(tool, self.select("TARGET_INFO_GPU", "name")["name"].dropna())

    def trace(self) -> Trace:
        parts = [self.annotations(), self.calls(), self.kernels(), self.graphs(), *self.copies()]
        events = pd.concat([rows.reindex(columns=_COLUMNS).astype(object) for rows in parts], ignore_index=True)
        # Of a function that we ran, only the last call counts: before it come imports, compiling and the warm-up.
        for begin, until in events.loc[events["kind"] == "capture", ["start", "end"]].head(1).to_numpy():
            events = events[events["start"].between(begin, until or math.inf) & (events["kind"] != "capture")]
        start = events["start"].astype("int64")
        # A range that was never closed lasts to the end of the capture.
        unended = start.where(events["kind"] != "range", max(start.max(), events["end"].dropna().max()))
        end = events["end"].fillna(unended).astype("int64")

        # Each process counts its correlation numbers from 1.
        process, processes = pd.factorize(events["process"])
        correlation = events["correlation"].fillna(-1).astype("int64")
        link = (correlation + process * 2**32).where(correlation > 0, -1)

        # Each process also numbers the GPUs that it sees from 0, so that all ranks of a job may call theirs GPU 0.
        seen = self.select("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId").dropna().to_numpy()
        cards = {(pid, device): card for pid, device, card in seen} if len(set(seen[:, 0])) > 1 else {}

        def track(process: int, thread: int, device: int, stream: int) -> str:
            card = cards.get((process % 2**24, device), device)
            place = f"thread {thread}" if thread >= 0 else f"GPU {card} stream {stream}"
            return place if len(processes) == 1 else f"process {process % 2**24} {place}"

        places = events[["process", "thread", "device", "stream"]].fillna(-1).astype("int64")
        codes = places.groupby(list(places), sort=False).ngroup()
        tracks = pd.Series([track(*place) for place in places.drop_duplicates().to_numpy().tolist()], dtype=object)
        table = events[["name", "kind", "detail"]].assign(start=start, duration=end - start, link=link)
        return Trace.linked(table.assign(track=tracks.to_numpy()[codes]), self.where())

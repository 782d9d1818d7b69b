"""Messages, commands and result files of the end-to-end tests of `live`."""

import csv
import json
import subprocess
import sys
from contextlib import contextmanager

from support.fake_igtl_server import (
    TIMEOUT_S,
    pack_image,
)

DEVICES = ("Left", "Right")
EPOCH_S = 1.8e9
POSE_OK = {"ProbeToTrackerTransformStatus": "OK", "StylusToTrackerTransformStatus": "MISSING"}
POSE_MISSING = {"ProbeToTrackerTransformStatus": "MISSING"}


def pack_pair(pair, offset_s=0.0, devices=DEVICES, metadata=POSE_OK, **options):
    return [
        pack_image(device, offset_s + frame.time_s, frame.pixels, frame.plane, metadata=metadata, **options)
        for device, frame in zip(devices, pair.frames, strict=True)
    ]


def exchange_pairs(server, pairs, *arguments, **options):
    replies = []
    for pair in pairs:
        server.send(*pack_pair(pair, *arguments, **options))
        replies.append(server.read_reply())
    return replies


def read_record(directory):
    return json.loads((directory / "run.json").read_text())


def read_column(directory, name):
    return [row[name] for row in csv.DictReader((directory / "trajectory.csv").read_text().splitlines())]


def build_command(port, case, output_directory):
    arguments = ["live", "--host", "127.0.0.1", "--port", port, "--plane", "Left", "--plane", "Right"]
    return list(map(str, [*arguments, "--tumor", case / "tumor.seg.nrrd", "--out", output_directory]))


@contextmanager
def start_process(arguments):
    command = [sys.executable, "-m", "crosstrack", *map(str, arguments), "--stale-after", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_address(messages):
    host, port = messages.get(timeout=TIMEOUT_S).split()[-1].split(":")
    return host, int(port)

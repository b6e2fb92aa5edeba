"""For each step count on standard input, checks that TensorBoard's readers see those steps, each once."""

import sys
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.data.server_ingester import SubprocessServerDataIngester, get_server_binary
from tensorboard.util.grpc_util import ChannelCredsType

FOLDER = Path(sys.argv[1])


def served(ingester: SubprocessServerDataIngester) -> list[int]:
    runs = ingester.data_provider.read_scalars(RequestContext(), experiment_id="", plugin_name="scalars", downsample=1000)
    return [point.step for point in runs.get("train", {}).get("loss", [])]


# The tensorboard command reads through a data server on loopback, or in Python with --load_fast=false.
fast = SubprocessServerDataIngester(get_server_binary(), str(FOLDER), reload_interval=1, channel_creds_type=ChannelCredsType.LOCAL)
slow = EventMultiplexer()
fast.start()
for line in sys.stdin:
    steps = list(range(1, int(line) + 1))
    train, held_out = (EventAccumulator(str(FOLDER / run)).Reload() for run in ("train", "held_out"))
    assert [(point.step, point.value) for point in train.Scalars("loss")] == list(zip(steps, steps, strict=True))
    assert [point.step for point in held_out.Scalars("loss")] == steps[4::5]
    assert abs(train.Scalars("similarity/0-2")[-1].value - 0.4) < 1e-6
    assert abs(train.Scalars("weight/0")[0].wall_time - time.time()) < 600

    slow.AddRunsFromDirectory(str(FOLDER)).Reload()
    assert [point.step for point in slow.Tensors("train", "loss")] == steps
    deadline = time.monotonic() + 30
    while served(fast) != steps:
        assert time.monotonic() < deadline, served(fast)
        time.sleep(0.1)
    print("seen", flush=True)

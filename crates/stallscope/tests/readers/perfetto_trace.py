"""Reads a trace with Perfetto's own definitions, and prints what is in it."""

import json
import sys
from collections import Counter, defaultdict

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from wire import check_known

with open(sys.argv[1], "rb") as file:
    trace = Trace.FromString(file.read())
check_known(trace)
names, frames, stacks, tracks, threads = {}, {}, {}, {}, {}
samples, slices, counters, opened = Counter(), defaultdict(list), defaultdict(list), defaultdict(list)
for packet in trace.packet:
    names.update((it.iid, it.str.decode()) for it in packet.interned_data.function_names)
    frames.update((it.iid, names[it.function_name_id]) for it in packet.interned_data.frames)
    stacks.update((it.iid, [frames[id] for id in it.frame_ids]) for it in packet.interned_data.callstacks)
    track, event = packet.track_descriptor, packet.track_event
    tracks[track.uuid] = track.name
    threads[track.thread.tid] = track.thread.thread_name
    if packet.HasField("perf_sample"):
        samples[";".join([threads[packet.perf_sample.tid], *stacks[packet.perf_sample.callstack_iid]])] += 1
    elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
        opened[event.track_uuid].append((event.name, packet.timestamp))
    elif event.type == TrackEvent.TYPE_SLICE_END:
        name, start = opened[event.track_uuid].pop()
        slices[name].append(packet.timestamp - start)
    elif event.type == TrackEvent.TYPE_COUNTER:
        counters[tracks[event.track_uuid]].append(event.double_counter_value)
assert not any(opened.values())
json.dump({"samples": samples, "slices": slices, "counters": counters}, sys.stdout)

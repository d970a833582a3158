"""A latency-bandwidth model of one step's communication. docs/performance.md explains it."""

from benchmarks.results import figure, table

RANKS, HOSTS = 1024, 128
GRADIENT_BYTES, BUCKET_BYTES = 100 << 20, 4 << 20
# The benchmark's step has a round of headers for its bucket, the gradients' flags and the vote.
COUNTED_HEADERS = 3
# A reduce-scatter and an all-gather.
HEADERS_PER_BUCKET = 2
# Seconds of latency, seconds that a rank spends on a message, and bytes a second of a host.
NETWORKS = {"100 Gbit/s RDMA": (2e-6, 0.5e-6, 12.5e9), "10 Gbit/s TCP": (30e-6, 5e-6, 1.25e9)}


def header_seconds(network: str, messages: float, size: float) -> float:
    """Up a tree and down again, with a level for each message that the chief, its root, sends."""
    latency, per_message, rate = NETWORKS[network]
    return 2 * (messages * (latency + per_message) + size / rate)


def bucket_seconds(network: str, hosts: int, size: float) -> float:
    """A reduce-scatter and an all-gather, in which each host sends a slice to each other one."""
    latency, per_message, rate = NETWORKS[network]
    return 2 * (latency + (hosts - 1) * max(per_message, size / hosts / rate))


def predict(step_messages: float, step_bytes: float) -> str:
    """From what the chief of RANKS ranks would send in the benchmark's step."""
    buckets = GRADIENT_BYTES // BUCKET_BYTES
    rounds = buckets * HEADERS_PER_BUCKET + COUNTED_HEADERS - 1
    rows = []
    for network in NETWORKS:
        headers = rounds / COUNTED_HEADERS * header_seconds(network, step_messages, step_bytes)
        gradients = buckets * bucket_seconds(network, HOSTS, BUCKET_BYTES)
        rows.append(
            [network, *(figure(1e3 * s) for s in (headers, gradients, headers + gradients))]
        )
    title = f"Model: a step of {RANKS:,} ranks with {GRADIENT_BYTES >> 20} MiB of gradients"
    return table([title, "Headers, ms", "Gradients, ms", "In all, ms"], rows)

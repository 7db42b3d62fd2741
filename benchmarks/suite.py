"""All the workloads, and the sets in which they are reported."""

from benchmarks import wide_workloads, workloads

WORKLOADS = workloads.WORKLOADS
WIDE_TEN = [name for name in WORKLOADS if hasattr(wide_workloads, name)]
FIRST_NINE = [name for name in WORKLOADS if name not in WIDE_TEN]

MOSTLY_PRODUCTS = [
    "embed_query", "embed_batch", "dinov2", "wav2vec2", "prefill",
    "convnext", "swin", "reranker", "tagger", "whisper_encoder",
]  # fmt: skip
QUANTISED = [*MOSTLY_PRODUCTS, "resnet50", "mobilenet"]

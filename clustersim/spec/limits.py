"""Bounds on input, well above real use. Anything beyond one is refused before work starts."""

FILE_BYTES = 16 * 2**20
LOG_BYTES = 8 * 2**30
SCRIPT_BYTES = 256 * 2**10
SCRIPT_STEPS = 100_000  # statements and words followed, and 64 characters of what they expand to
SCRIPT_DEPTH = 64
SCRIPT_LAUNCHES = 16
YAML_NODES = 2_000_000
YAML_DEPTH = 32
ARGUMENT_WORDS = 200_000
UNKNOWN_FLAGS = 256
GPUS = 2**20
LAYERS = 4096
EXPERTS = 16_384
WIDTH = 2**24  # any one dimension of a tensor
SEQUENCE = 2**26
MICROBATCHES = 65_536
STAGE_PASSES = 2_000_000  # stages x microbatches
GRAPH_VERTICES = 65_536  # in a graph of the user's
ALL_TO_ALL_RANKS = 2048  # there is a flow for every pair
TRANSFER_BYTES = 2**50
KERNEL_SECONDS = 1_000_000  # of a kernel in a program of the user's
STEP_RATIO = 1000  # between the step times of colocated jobs

"""The two ends of the model: the embedding, and the output head with its loss."""

from clustersim.model.groups import on_group
from clustersim.model.linear import accumulate, column_linear
from clustersim.model.pointwise import dropout, norm, soft_cap, transform
from clustersim.model.pytorch import cross_entropy
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Sync
from clustersim.spec.constants import constant

_WORD_EMBEDDING = "word embedding"
_TOKEN_BYTES = constant("memory", 2 * 8, "a token and its label take {} bytes")
_UNFUSED_LOSS, _COMPILED_LOSS, _TE_LOSS = constant(
    "layers",
    ((9, 20), (5, 6), (3, 2)),
    "the loss's (passes, kernels) are {} unfused, {} compiled and {} in place",
)


def load_batch(tape: Tape) -> Tensor:
    """One tensor-parallel rank reads a microbatch and broadcasts it."""
    workload = tape.workload
    sequence = workload.batch.sequence
    per_token = _TOKEN_BYTES + (sequence if workload.framework.attention_mask else 0)
    tape.run(None, [], batch := Tensor("batch", workload.batch.micro * sequence * per_token))
    if workload.parallel.tensor > 1:
        tape.communicate(on_group("batch", "broadcast", "tp", batch.bytes), batch)
    return batch


def embed(tape: Tape) -> Tensor:
    workload, model, ways = tape.workload, tape.workload.model, tape.workload.parallel.tensor
    shape = (workload.padded_vocab // ways, model.hidden)
    tape.parameter(table := Parameter(_WORD_EMBEDDING, shape, "tensor", role="embedding"))
    tables = [table]
    if model.positions == "learned":
        rows = model.max_positions or workload.batch.sequence
        tables.append(Parameter("positions", (rows, model.hidden), "none"))
        tape.parameter(tables[-1])

    whole = tape.tensor("embeddings", workload.tokens * model.hidden)
    out = tape.tensor("embedding output", workload.local_tokens * model.hidden)
    tape.map("embedding lookup", [], whole, passes=2 * len(tables), calls=len(tables) + 5 * (ways > 1))
    if ways > 1:
        scatters = workload.sequence_parallel and len(tables) == 1
        summing = on_group("embeddings", "reduce_scatter" if scatters else "all_reduce", "tp", whole.bytes)
        tape.communicate(summing, whole)
    tape.map("embedding transpose", [whole], out)

    def backward(gradient: Tensor) -> None:
        if workload.sequence_parallel:
            gather = on_group("embedding gradient", "all_gather", "tp", whole.bytes)
            tape.communicate(gather, gradient, gradient := whole.gradient())
        with tape.for_weights():
            for each in tables:
                # PyTorch builds a dense gradient, the size of the whole table, for every microbatch.
                dense = tape.tensor(f"{each.name} gradient", each.elements)
                tape.map("embedding backward", [gradient], dense, calls=4)
                accumulate(tape, dense)

    tape.on_backward(out, backward)
    return dropout(tape, "embedding dropout", out) if model.hidden_dropout else out


def predict(tape: Tape, x: Tensor) -> Tensor:
    """The loss of the next token, and of each further one that an MTP layer predicts."""
    workload, model = tape.workload, tape.workload.model
    batch = load_batch(tape) if workload.parallel.pipeline > 1 else None
    weight = _WORD_EMBEDDING if model.tied_embeddings else "output head"
    losses = []
    for depth in range(1 + model.mtp_layers):
        hidden = transform(tape, "MTP split", x, x.bytes // (1 + model.mtp_layers)) if model.mtp_layers else x
        name = f"MTP norm {1 if model.mtp_repeated else depth}" if depth else "final norm"
        normed = norm(tape, name, hidden, model.hidden)
        logits = column_linear(tape, weight, normed, model.hidden, workload.padded_vocab, is_head=True)
        logits = soft_cap(tape, "logit", logits) if model.logit_softcap else logits
        losses.append((cross_entropy if workload.behaviours.torch_loss else _cross_entropy)(tape, logits))

    def backward(gradient: Tensor) -> None:
        for loss in losses:
            tape.give(loss, gradient)

    tape.map("loss mean", losses, total := Tensor("loss", 0), calls=6)
    if batch is not None:
        tape.hold(batch)
    if workload.framework.nan_check:
        tape.run(Sync())
    return tape.on_backward(total, backward)


def _cross_entropy(tape: Tape, logits: Tensor) -> Tensor:
    workload, fusion = tape.workload, tape.workload.fusion.cross_entropy
    count, loss = logits.bytes // tape.width, Tensor("token losses", 4 * workload.tokens)
    # Transformer Engine overwrites the logits with their gradient; the others keep the softmax in fp32.
    kept = logits if fusion == "te" else Tensor("softmax in fp32", 4 * count)
    makes = [loss] if kept is logits else [loss, kept]

    if fusion == "native":  # its first compiled function returns the logits in fp32, and its second their exp
        makes.append(Tensor("logits in fp32", 4 * count))
    passes, calls = {"none": _UNFUSED_LOSS, "native": _COMPILED_LOSS, "te": _TE_LOSS}[fusion]
    forward = passes * logits.bytes if fusion == "te" else logits.bytes + 4 * count * passes
    tape.run(Elementwise("cross entropy", forward, calls), [logits], *makes)
    if (ways := workload.parallel.tensor) > 1:
        for values in {"none": (1, 1, 1), "native": (1, 2), "te": ()}[fusion]:  # per token
            tape.communicate(on_group("cross entropy", "all_reduce", "tp", values * loss.bytes), loss)
        if fusion == "te":
            tape.communicate(on_group("cross entropy", "all_gather", "tp", 3 * loss.bytes * ways), loss)

    def backward(gradient: Tensor) -> None:
        if fusion == "te":
            tape.map("cross entropy backward", [gradient, logits], passes=2)
            tape.give(logits, logits)
            return
        passes, calls = (2.3, 5) if fusion == "none" else (1, 2)
        tape.map(
            "cross entropy backward", [gradient, kept], dx := logits.gradient(), passes=passes, calls=calls
        )
        tape.give(logits, dx)

    return tape.on_backward(loss, backward)

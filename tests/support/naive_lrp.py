"""AttnLRP as its paper states it: relevance is handed back through each operation by a rule, with no gradients.

Each step returns its output, and the function that takes that output's relevance to its input's.
"""

import torch
from torch.nn.functional import gelu, silu
from transformers.models.llama.modeling_llama import rotate_half


def linear(x, weight, bias=0):
    """The epsilon rule. x: (positions, in); weight: (in, out), or (positions, in, out)."""
    parts = x[..., None] * weight
    y = parts.sum(-2) + bias
    return y, lambda r: (parts * ratio(r, y)[..., None, :]).sum(-1)


def ratio(relevance, value):
    return relevance / value.where(value != 0, 1)


def norm(x, layer, centred):
    size = x.shape[-1]
    centring = torch.eye(size, dtype=x.dtype) - centred / size
    scale = ((x @ centring).square().mean(-1) + (1e-5 if centred else 1e-6)).rsqrt()
    return linear(x, scale[:, None, None] * centring * layer.weight, layer.bias if centred else 0)


def product(a, b):
    """The uniform rule for a @ b: each term's relevance goes half to either factor."""
    y = a @ b
    return y, lambda r: (a * (ratio(r, y) @ b.mT) / 2, b * (a.mT @ ratio(r, y)) / 2)


def attend(q, k, v):
    """(heads, positions, size) each."""
    scores, to_qk = product(q / q.shape[-1] ** 0.5, k.mT)
    weights = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf).softmax(-1)
    y, to_av = product(weights, v)

    def back(r):
        on_weights, on_v = to_av(r)
        on_q, on_k = to_qk(scores * (on_weights - weights * on_weights.sum(-1, keepdim=True)))
        return on_q, on_k.mT, on_v

    return y, back


def residual(x, branch):
    y, back = branch(x)
    return x + y, lambda r: x * ratio(r, x + y) + back(y * ratio(r, x + y))


def attention(x, normed, projections, output, heads):
    h, to_x = normed(x)
    parts = [linear(h, *each) for each in projections]
    y, to_qkv = attend(*(part.unflatten(1, (heads, -1)).transpose(0, 1) for part, _ in parts))
    y, to_y = linear(y.transpose(0, 1).flatten(1), *output)

    def back(r):
        each = to_qkv(to_y(r).unflatten(1, (heads, -1)).transpose(0, 1))
        return to_x(sum(to_h(own.transpose(0, 1).flatten(1)) for own, (_, to_h) in zip(each, parts, strict=True)))

    return y, back


def relevance(x, branches, last_norm, head, token):
    backs = []
    for branch in branches:
        x, back = residual(x, branch)
        backs.append(back)
    x, to_x = last_norm(x)
    found = torch.zeros_like(x)
    found[-1] = x[-1] * (head.weight[token] - head.weight.mean(0))
    for back in [to_x, *reversed(backs)]:
        found = back(found)
    return found


@torch.no_grad()
def llama_relevance(model, ids, token):
    x = model.model.embed_tokens(ids)
    config = model.config
    cos, sin = (each[0, :, None, None] for each in model.model.rotary_emb(x, torch.arange(len(ids))[None]))

    def weights(projection, rotated):
        heads = projection.weight.T.unflatten(1, (-1, config.head_dim))
        heads = heads.repeat_interleave(config.num_attention_heads // heads.shape[1], 1)
        return ((heads * cos + rotate_half(heads) * sin if rotated else heads).flatten(-2),)

    def attending(layer):
        own = layer.self_attn
        projections = [weights(own.q_proj, True), weights(own.k_proj, True), weights(own.v_proj, False)]
        return lambda x: attention(
            x, lambda x: norm(x, layer.input_layernorm, False), projections, [own.o_proj.weight.T], 4
        )

    def gating(layer):
        def branch(x):
            h, to_x = norm(x, layer.post_attention_layernorm, False)
            (gate, to_gate), (up, to_up) = (
                linear(h, each.weight.T) for each in (layer.mlp.gate_proj, layer.mlp.up_proj)
            )
            y, to_product = linear(silu(gate) * up, layer.mlp.down_proj.weight.T)
            return y, lambda r: to_x(to_gate(to_product(r) / 2) + to_up(to_product(r) / 2))

        return branch

    branches = [make(layer) for layer in model.model.layers for make in (attending, gating)]
    return relevance(x, branches, lambda x: norm(x, model.model.norm, False), model.lm_head, token).sum(-1).numpy()


@torch.no_grad()
def gpt2_relevance(model, ids, token):
    body = model.transformer

    def attending(layer):
        projections = list(zip(layer.attn.c_attn.weight.chunk(3, 1), layer.attn.c_attn.bias.chunk(3), strict=True))
        output = layer.attn.c_proj.weight, layer.attn.c_proj.bias
        return lambda x: attention(x, lambda x: norm(x, layer.ln_1, True), projections, output, 4)

    def feeding(layer):
        def branch(x):
            h, to_x = norm(x, layer.ln_2, True)
            wide, to_h = linear(h, layer.mlp.c_fc.weight, layer.mlp.c_fc.bias)
            y, to_wide = linear(gelu(wide, approximate="tanh"), layer.mlp.c_proj.weight, layer.mlp.c_proj.bias)
            return y, lambda r: to_x(to_h(to_wide(r)))

        return branch

    x = body.wte(ids) + body.wpe.weight[: len(ids)]
    branches = [make(layer) for layer in body.h for make in (attending, feeding)]
    found = relevance(x, branches, lambda x: norm(x, body.ln_f, True), model.lm_head, token)
    return (body.wte(ids) * ratio(found, x)).sum(-1).numpy()

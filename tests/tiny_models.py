"""Random-weight GGUF files of the architectures that keep their memory in different ways."""

from contextlib import closing

import gguf
import numpy as np

WIDTH, HEADS, LAYERS, WINDOW, VOCABULARY = 32, 2, 2, 16, 260
_ATTENTION = {f"attn_{part}.weight": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
_HEAD_NORMS = {f"attn_{part}_norm.weight": (WIDTH // HEADS,) for part in "qk"}
_FEED = {f"ffn_{part}.weight": (WIDTH, WIDTH) for part in ("gate", "up", "down")} | {
    "ffn_norm.weight": (WIDTH,)
}
_AFTER_NORMS = {f"post_{part}_norm.weight": (WIDTH,) for part in ("attention", "ffw")}
_CONVOLUTION = {
    "shortconv.conv.weight": (WIDTH, 3),
    "shortconv.in_proj.weight": (3 * WIDTH, WIDTH),
    "shortconv.out_proj.weight": (WIDTH, WIDTH),
}
_STATE_SPACE = {
    "ssm_in.weight": (4 * WIDTH, WIDTH),
    "ssm_conv1d.weight": (2 * WIDTH, 4),
    "ssm_conv1d.bias": (2 * WIDTH,),
    "ssm_x.weight": (4 + 2 * 16, 2 * WIDTH),
    "ssm_dt.weight": (2 * WIDTH, 4),
    "ssm_dt.bias": (2 * WIDTH,),
    "ssm_a": (2 * WIDTH, 16),
    "ssm_d": (2 * WIDTH,),
    "ssm_out.weight": (WIDTH, 2 * WIDTH),
}
ARCHITECTURES = {
    "llama": [_ATTENTION | _FEED] * LAYERS,
    "gemma3": [_ATTENTION | _HEAD_NORMS | _FEED | _AFTER_NORMS] * LAYERS,  # a sliding window
    "lfm2": [_CONVOLUTION | _FEED, _ATTENTION | _HEAD_NORMS | _FEED],  # hybrid
    "mamba": [_STATE_SPACE] * LAYERS,  # recurrent
}


def write(path, architecture):
    with closing(gguf.GGUFWriter(path, architecture)) as writer:
        _add_settings(writer, architecture)
        last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
        shapes = {"token_embd.weight": (VOCABULARY, WIDTH), f"{last_norm}.weight": (WIDTH,)}
        for index, layer in enumerate(ARCHITECTURES[architecture]):
            shapes |= {
                f"blk.{index}.{name}": s for name, s in (layer | {"attn_norm.weight": (WIDTH,)}).items()
            }
        chance = np.random.default_rng(0)
        for name, shape in shapes.items():
            data = np.ones(shape) if "norm" in name else chance.normal(size=shape) / np.sqrt(shape[-1])
            writer.add_tensor(
                name, (-np.abs(data) / 10 if name.endswith("ssm_a") else data).astype(np.float32)
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


def _add_settings(writer, architecture):
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv([0, HEADS] if architecture == "lfm2" else HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    if architecture == "gemma3":
        writer.add_sliding_window(WINDOW)
        writer.add_sliding_window_pattern(2)
    if architecture == "lfm2":
        writer.add_shortconv_l_cache(3)
    if architecture == "mamba":
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(2 * WIDTH)
        writer.add_ssm_state_size(16)
        writer.add_ssm_time_step_rank(4)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "\u2581"])
    kind = gguf.TokenType
    writer.add_token_types([kind.UNKNOWN, kind.CONTROL, kind.CONTROL, *[kind.BYTE] * 256, kind.NORMAL])
    writer.add_token_scores([0.0] * VOCABULARY)

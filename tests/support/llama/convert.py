"""Downloads a SmolLM2 model and writes it in llama.cpp's format: `python convert.py NAME OUT.gguf`.

It runs in a venv of its own, and needs no torch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it teaches NumPy the bfloat16 of the weights)
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config, tokenizer):
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in weights.items():
        if "q_proj" in name:
            tensor = interleave(tensor, config["num_attention_heads"])
        if "k_proj" in name:
            tensor = interleave(tensor, config["num_key_value_heads"])
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        packed = gguf.quantize(tensor.astype("float32"), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), packed, raw_dtype=kind)


def interleave(rows, heads):
    """To encode a position, Transformers pairs the two halves of a head's rows, and llama.cpp pairs neighbours."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def convert(name, out):
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    tokenizer = json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_bytes())
    writer = gguf.GGUFWriter(out, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, tokenizer)
    add_weights(writer, config, load_file(hf_hub_download(name, "model.safetensors")))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])

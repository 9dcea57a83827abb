"""Download SmolLM2 or SmolLM3 from Hugging Face and write it as a quantized GGUF file, without torch.

Usage: python to_gguf.py REPO_ID Q8_0|Q4_0 OUTPUT
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
import numpy
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import safe_open

# For each `model_type`: its architecture, and llama.cpp's name for the way that its tokenizer splits text.
FAMILIES = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe")}

Fetch = Callable[[str], Path]


def write_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def write_tokenizer(writer: gguf.GGUFWriter, fetch: Fetch, splitting: str) -> None:
    tokenizer = json.loads(fetch("tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    kinds = {token["content"]: gguf.TokenType["CONTROL" if token["special"] else "USER_DEFINED"] for token in added}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(fetch("tokenizer_config.json").parent, load_merges=True).add_to_gguf(writer)


def interleave_halves(weight: numpy.ndarray, heads: int) -> numpy.ndarray:
    """Hugging Face keeps a head's rotary pairs in two halves; llama.cpp wants each pair side by side."""
    order = numpy.arange(len(weight)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return weight[order.ravel()]


def shards(fetch: Fetch) -> list[Path]:
    try:
        index = json.loads(fetch("model.safetensors.index.json").read_bytes())
    except EntryNotFoundError:
        return [fetch("model.safetensors")]
    return [fetch(name) for name in sorted(set(index["weight_map"].values()))]


def write_weight(writer: gguf.GGUFWriter, name: str, weight: numpy.ndarray, config: dict, quantization: str) -> None:
    if ".attn_q." in name:
        weight = interleave_halves(weight, config["num_attention_heads"])
    elif ".attn_k." in name:
        weight = interleave_halves(weight, config["num_key_value_heads"])
    if weight.ndim == 1:
        writer.add_tensor(name, weight)
    else:
        # The embeddings are also the output layer, which suffers most from fewer bits.
        kind = gguf.GGMLQuantizationType["Q8_0" if name == "token_embd.weight" else quantization]
        writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)


def convert(repo_id: str, quantization: str, output: str) -> None:
    def fetch(name: str) -> Path:
        """By name, since a mirror of the hub may not list a commit's files."""
        return Path(hf_hub_download(repo_id, name))

    config = json.loads(fetch("config.json").read_bytes())
    architecture, splitting = FAMILIES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(output, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(repo_id)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
    write_shape(writer, config)
    write_tokenizer(writer, fetch, splitting)
    for shard in shards(fetch):
        with safe_open(shard, "numpy") as weights:
            for source in weights.offset_keys():
                name, weight = names.get_name(source, try_suffixes=[".weight"]), weights.get_tensor(source)
                write_weight(writer, name, weight.astype(numpy.float32), config, quantization)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])

"""Download a Llama-shaped model from Hugging Face and write it as an 8-bit GGUF file, without torch.

Usage: python to_gguf.py REPO_ID OUTPUT
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

QUANTIZATION = gguf.GGMLQuantizationType.Q8_0
# Fetched by name, since a mirror of the hub may not list a commit's files.
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def write_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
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


def write_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def interleave_halves(weight: numpy.ndarray, heads: int) -> numpy.ndarray:
    """Hugging Face keeps a head's rotary pairs in two halves; llama.cpp wants each pair side by side."""
    order = numpy.arange(len(weight)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return weight[order.ravel()]


def write_weights(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, stored in load_file(folder / "model.safetensors").items():
        name = names.get_name(source, try_suffixes=[".weight"])
        weight = stored.astype(numpy.float32)
        if ".attn_q." in name:
            weight = interleave_halves(weight, config["num_attention_heads"])
        elif ".attn_k." in name:
            weight = interleave_halves(weight, config["num_key_value_heads"])
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, QUANTIZATION), raw_dtype=QUANTIZATION)


def convert(repo_id: str, output: str) -> None:
    paths = [Path(hf_hub_download(repo_id, name)) for name in FILES]
    folder = paths[0].parent
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_name(repo_id)
    write_shape(writer, config)
    write_tokenizer(writer, folder)
    write_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])

"""Variations on the tiny stand-in."""

import struct

import gguf


def with_type(source, destination, tensor, type_id):
    content = bytearray(source.read_bytes())
    at = content.index(struct.pack("<Q", len(tensor)) + tensor.encode()) + 8 + len(tensor)
    struct.pack_into("<I", content, at + 4 + 8 * struct.unpack_from("<I", content, at)[0], type_id)
    destination.write_bytes(content)
    return destination


def split(source, folder, tensors_per_shard):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(folder / "split.gguf", "llama", split_max_tensors=tensors_per_shard)
    for field in reader.fields.values():
        if not field.name.startswith("GGUF.") and field.name != "general.architecture":
            writer.add_key_value(field.name, field.contents(), field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.glob("split-*.gguf"))
